"""Every vision dataset, from a mirror on loopback that serves generated files."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support.samples.archives import tar_of, zip_of
from support.samples.vision import LAYOUTS, plain
from support.samples.vision_pixels import gz, idx

import headrace as hr
from headrace.datasets import vision
from headrace.datasets.vision import _dataset, _files, _registry
from headrace.resources import HttpResource
from headrace.testing import check_resume

EVERY_OPTION = [
    pytest.param(name, options, id="-".join([name, *map(str, options.values())]))
    for name, (_, choices) in LAYOUTS.items()
    for options in choices
]
each_dataset = pytest.mark.parametrize("name", LAYOUTS)


@pytest.fixture
def publish(mirror, monkeypatch):
    """Serve a dataset of ``n`` samples as the published one. Return a function that builds it, and those."""

    def publish(name, n=12, options=None):
        generate, choices = LAYOUTS[name]
        options = options or choices[0]
        files, samples = generate(n, **options)
        dataset = vision.load(name, **options)
        mirror.publish(dataset._declaration, files)
        monkeypatch.setitem(dataset._declaration.counts, dataset._count_key(), len(samples))
        return lambda **more: vision.load(name, **options, **more), read(samples)

    return publish


@pytest.fixture
def reads(monkeypatch):
    """The paths of the images read so far."""
    paths, original = [], _files.File.read

    def noting(file):
        if file.path.endswith(".jpg"):
            paths.append(file.path)
        return original(file)

    monkeypatch.setattr(_files.File, "read", noting)
    return paths


def read(samples):
    return list(map(plain, samples))


def unordered(samples):
    return sorted(samples, key=lambda sample: sample["image"])


@pytest.mark.parametrize(("name", "options"), EVERY_OPTION)
def test_exact_samples_cold_warm_and_after_a_peek(name, options, publish, mirror, tmp_path):
    build, expected = publish(name, options=options)
    dataset = build()
    assert len(pickle.loads(pickle.dumps(dataset.shuffle()))) == len(expected)
    hr.Loader(dataset).state_dict()
    assert mirror.fetched == []
    assert not vision.home().exists()

    assert read(dataset) == expected
    assert read(pickle.loads(pickle.dumps(dataset))) == read(build()) == expected
    assert sorted(mirror.fetched) == sorted(mirror.server.files)
    assert os.listdir(vision.home()) == [name]

    peeked = build(root=tmp_path)
    assert plain(next(iter(peeked))) == expected[0]
    assert read(peeked) == expected


@each_dataset
def test_a_wrong_digest_is_refused_and_leaves_nothing_to_trust(name, publish, mirror):
    build, _ = publish(name)
    mirror.corrupt(list(mirror.server.files)[-1])
    for _ in range(2):
        with pytest.raises(hr.HeadraceError, match="SHA256 checksum"):
            list(build())


@pytest.mark.parametrize(
    "name", sorted(LAYOUTS.keys() - {"fashionmnist", "kmnist", "mnist", "qmnist", "semeion", "svhn", "usps"})
)
def test_folders_extracted_by_hand_give_the_same_samples(name, publish, mirror, tmp_path):
    build, expected = publish(name)
    for file_name, file in mirror.server.files.items():
        (archive := tmp_path / file_name).write_bytes(file.body)
        options = {} if file_name.endswith(".zip") else {"filter": "data"}
        shutil.unpack_archive(archive, tmp_path / "root" / file_name.partition(".")[0], **options)
    assert read(build(root=tmp_path / "root")) == expected
    assert mirror.fetched == []


@pytest.mark.parametrize(
    ("name", "split", "n"), [("caltech101", None, 8677), ("food101", "test", 25250), ("gtsrb", "test", 12630)]
)
def test_joins_lose_nothing_at_the_published_size(name, split, n, publish):
    build, expected = publish(name, n, split and {"split": split})
    assert read(build()) == expected


@each_dataset
def test_ranks_and_lanes_share_a_shuffled_epoch(name, publish):
    build, expected = publish(name)
    shares = [
        read(hr.Loader(build().shuffle(), seed=1, lanes=4, rank=rank, world_size=2, uneven="keep"))
        for rank in (0, 1)
    ]
    assert list(map(len, shares)) == [6, 6]
    assert unordered(shares[0] + shares[1]) == unordered(expected)
    loader = hr.Loader(build().shuffle(), seed=1)
    assert expected != read(loader) != read(loader)


@each_dataset
def test_resumes(name, publish):
    build, expected = publish(name, 6)
    assert check_resume(build, key=plain, every=4) == expected
    assert unordered(check_resume(build().shuffle(), key=plain)) == unordered(expected)
    assert unordered(check_resume(build().shuffle(buffer_size=3), key=plain, every=2)) == unordered(expected)


def test_a_rank_reads_only_its_own_images_and_a_resume_only_the_rest(publish, reads):
    build, _ = publish("caltech101", 40)
    loader = hr.Loader(build().shuffle(), seed=3, rank=1, world_size=2, uneven="keep")
    samples = iter(loader)
    given = [next(samples)["image_path"] for _ in range(15)]
    assert reads == given
    resumed = hr.Loader(build().shuffle(), seed=0, rank=1, world_size=2, uneven="keep")
    resumed.load_state_dict(loader.state_dict())
    given += [sample["image_path"] for sample in resumed]
    assert reads == given
    assert len(set(given)) == 20


def test_shuffle_leaves_the_original_in_order(publish):
    build, expected = publish("eurosat")
    dataset = build()
    assert dataset.shuffle().categories == dataset.categories == vision.info("EuroSAT")["categories"]
    assert read(dataset) == expected


@pytest.mark.parametrize(("name", "start_method"), [("caltech101", "fork"), ("coco", "spawn")])
def test_workers_fill_a_cold_folder_once(name, start_method, publish, mirror):
    build, expected = publish(name)
    with hr.Loader(
        build(skip_integrity_check=True).shuffle(), workers=2, start_method=start_method
    ) as loader:
        assert unordered(read(loader)) == unordered(expected)
    assert sorted(mirror.fetched) == sorted(mirror.server.files)


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*multi-threaded.*fork")
@each_dataset
def test_torch_workers_shuffle_and_divide(name, publish):
    data = pytest.importorskip("torch.utils.data")
    build, expected = publish(name)
    options = {"num_workers": 2, "multiprocessing_context": "fork"}  # a fork has the stand-ins' counts
    samples = list(data.DataLoader(build(), batch_size=None, collate_fn=plain, shuffle=True, **options))
    assert samples != expected
    assert unordered(samples) == unordered(expected)


def test_a_checkpoint_is_refused_by_another_split_or_other_files(publish, tmp_path):
    build, _ = publish("eurosat")
    loader = hr.Loader(build())
    next(iter(loader))
    (tmp_path / "EuroSAT.zip").write_bytes(LAYOUTS["eurosat"][0](11)[0]["EuroSAT.zip"])
    other = hr.Loader(build(root=tmp_path, skip_integrity_check=True))
    other.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="had 12 samples, and now has 11"):
        list(other)
    with pytest.raises(ValueError, match="split"):
        hr.Loader(vision.MNIST(split="test")).load_state_dict(hr.Loader(vision.MNIST()).state_dict())


def test_changing_a_sample_does_not_change_the_next_epoch(publish):
    build, expected = publish("cifar10")
    for sample in (dataset := build()):
        sample["image"][:] = 0
    assert read(dataset) == expected


def test_a_deleted_file_is_fetched_again(publish, mirror):
    build, expected = publish("caltech256")
    path = next(iter(dataset := build()))["path"]
    assert path == str(
        vision.home() / "caltech256/256_ObjectCategories.tar/256_ObjectCategories/001.ak47/001_0000.jpg"
    )
    shutil.rmtree(vision.home())
    assert read(dataset) == expected
    assert len(mirror.fetched) == 2


def test_splits_share_a_folder(publish):
    train, expected_train = publish("usps", 5, {"split": "train"})
    test, expected_test = publish("usps", 3, {"split": "test"})
    assert [read(test()), read(train()), read(test())] == [expected_test, expected_train, expected_test]


@pytest.mark.parametrize("name", ["mnist", "imagenet"])
def test_a_failed_download_says_which_file_to_put_where(name, publish, mirror, monkeypatch, tmp_path):
    build, expected = publish(name)
    monkeypatch.setenv("HEADRACE_OFFLINE", "1")
    for file_name, file in mirror.server.files.items():
        with pytest.raises(hr.HeadraceError) as caught:
            list(build(root=tmp_path))
        assert file_name in str(caught.value) and str(tmp_path) in str(caught.value)
        (tmp_path / file_name).write_bytes(file.body)
    assert read(build(root=tmp_path)) == expected
    assert mirror.fetched == []


IMAGE, TRAIN_IMAGES, TRAIN_LABELS = (
    {"a/ant/image_0001.jpg": b"x"},
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
)
THREE_IMAGES, TWO_LABELS = idx(np.zeros((3, 28, 28), np.uint8)), idx(np.zeros(2, np.uint8))


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        (
            "caltech101",
            {"101_ObjectCategories.tar": tar_of(IMAGE), "Annotations.tar": tar_of({"a": b"x"})},
            "no file.*Annotations.tar for 'ant/0001'",
        ),
        (
            "caltech101",
            {
                "101_ObjectCategories.tar": tar_of(IMAGE),
                "Annotations.tar": tar_of({"ant/annotation_0001.mat": b"x"}),
            },
            "Cannot parse.*annotation_0001.mat",
        ),
        ("food101", {"food-101.tar": tar_of({"meta/train.txt": b"pho/1\n"})}, "no file.*for 'pho/1'"),
        (
            "food101",
            {"food-101.tar": tar_of({"a/images/pho/1.jpg": b"x", "b/images/pho/1.jpg": b"x"})},
            "more than one",
        ),
        ("food101", {"food-101.tar": tar_of(IMAGE)}, "should have one file like meta/train"),
        ("eurosat", {"EuroSAT.zip": zip_of(IMAGE)}, "no category for 'ant'"),
        ("eurosat", {"EuroSAT.zip": zip_of({"a.txt": b"x"})}, "has 0 samples"),
        ("mnist", {TRAIN_IMAGES: gz(THREE_IMAGES), TRAIN_LABELS: gz(TWO_LABELS)}, "3 images, but.* 2 labels"),
        (
            "mnist",
            {TRAIN_IMAGES: gz(THREE_IMAGES[:-784]), TRAIN_LABELS: gz(TWO_LABELS)},
            "Cannot parse.*train-images",
        ),
        (
            "fer2013",
            {"train.csv.zip": zip_of({"train.csv": b"emotion,pixels\n1,2 3\n"})},
            "Cannot parse.*train.csv",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_data_is_an_error_and_not_a_sample_less(name, files, message, tmp_path):
    for file_name, body in files.items():
        (tmp_path / file_name).write_bytes(body)
    with pytest.raises(hr.HeadraceError, match=message) as caught:
        list(vision.load(name, root=tmp_path, skip_integrity_check=True))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_partly_extracted_folder_is_an_error(tmp_path):
    (tmp_path / "EuroSAT/Forest").mkdir(parents=True)
    (tmp_path / "EuroSAT/Forest/1.jpg").write_bytes(b"x")
    with pytest.raises(OSError, match="has 1 samples.*27,000 were published"):
        list(vision.EuroSAT(tmp_path))
    assert len(list(vision.EuroSAT(tmp_path, skip_integrity_check=True))) == 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("minst", {}, "Unknown dataset 'minst'.*mnist"),
        ("mnist", {"split": "val"}, "split must be one of 'train', 'test', not 'val'"),
        ("dtd", {"fold": 11}, "fold must be"),
        ("coco", {"year": 2017}, "year must be"),
        ("voc", {"split": "test"}, "only for year='2007'"),
    ],
)
def test_wrong_arguments(name, options, message):
    with pytest.raises(ValueError, match=message):
        vision.load(name, **options)


@pytest.mark.parametrize(
    ("module", "name", "options"),
    [("scipy", "svhn", {}), ("scipy", "imagenet", {"split": "val"}), ("numpy", "voc", {})],
)
def test_a_missing_extra_is_reported_when_built(module, name, options, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=f"pip install {module}"):
        vision.load(name, **options)
    assert len(vision.ImageNet(split="test")) == 100000


def test_home_can_be_moved(monkeypatch, tmp_path):
    assert vision.home() == Path(os.environ["TORCH_HOME"], "datasets", "vision")
    monkeypatch.setenv("TORCHVISION_DATASETS_HOME", str(tmp_path))
    assert vision.home() == tmp_path
    monkeypatch.setattr(_dataset, "_home", None)
    assert vision.home(tmp_path / "set") == vision.home() == tmp_path / "set"


def test_a_users_dataset_loads_by_name_shards_shuffles_and_resumes(mirror, monkeypatch):
    monkeypatch.setattr(_registry, "_classes", dict(_registry._classes))
    infos = dict(_dataset.INFOS)
    monkeypatch.setattr(_dataset, "INFOS", infos)
    monkeypatch.setattr(_registry, "INFOS", infos)
    url = mirror.server.add("shapes.tar", tar_of({f"{i}.png": b"%d" % i for i in range(6)})).url
    vision.register_info("shapes")(lambda: {"categories": ["round"]})

    @vision.register_dataset("Shapes")
    class Shapes(vision.Dataset):
        def _resources(self):
            return [HttpResource(url)]

        def _datapipe(self, resource_dps):
            return resource_dps[0].map(lambda file: {"image": file[1].read()})

        def __len__(self):
            return 6

    @vision.register_dataset("my-digits")
    class Digits(vision.MNIST):
        pass

    dataset, expected = vision.load("SHAPES"), [{"image": b"%d" % i} for i in range(6)]
    assert (dataset.categories, mirror.fetched) == (["round"], [])
    assert "shapes" in vision.list_datasets()
    assert Digits().categories == list("0123456789")
    assert check_resume(Shapes) == expected
    assert unordered(check_resume(dataset.shuffle())) == expected
    assert list(hr.Loader(dataset, rank=1, world_size=2, seed=0, uneven="keep")) == expected[1::2]
    assert (vision.home() / "shapes/shapes.tar").exists()


def test_the_declarations_are_the_published_facts(real_data):
    if not (path := real_data.parent / "compat" / "datasets.json").exists():
        pytest.skip(f"There is no {path}")
    published = json.loads(path.read_text())["torchvision_prototype"]["datasets"]
    assert vision.list_datasets() == sorted(published) == list(LAYOUTS)
    for name, facts in published.items():
        defaults = {each["name"]: each["default"] for each in facts["parameters"]}
        assert type(default := vision.load(name)).__name__ == facts["class_name"] in vision.__all__
        assert default._settings() == defaults
        assert default.categories == facts.get("categories", default.categories)
        for each in facts["parameters"]:
            assert {options[each["name"]] for options in LAYOUTS[name][1]} == set(each["choices"])
        for options in LAYOUTS[name][1]:
            dataset, (resources, count) = vision.load(name, **options), facts_for(name, facts, **options)
            assert len(dataset) == count
            for ours, theirs in zip(dataset._resources(), resources, strict=True):
                stated = {
                    key.removeprefix("gdrive_"): value
                    for key, value in theirs.items()
                    if key != "obtain_from"
                }
                assert stated.items() <= {**vars(ours), "type": type(ours).__name__}.items()


def facts_for(name, facts, split="all", year="", **options):
    resources, counts = facts["resources"], facts["counts"]
    if name == "voc":
        return resources["2007-test" if split == "test" else year], counts[options["task"]][split][year]
    if name == "coco":
        kind = "instances" if options["annotations"] == "instances" else "captions_or_none"
        return resources[split + year][: 2 if options["annotations"] else 1], counts[split + year][kind]
    count = counts[split][options["image_set"]] if name == "emnist" else counts[split]
    return resources.get(split) or resources["all"], count


def test_the_derived_categories():
    imagenet, coco = vision.info("imagenet"), vision.info("coco")
    assert imagenet["wnids"] == sorted(set(imagenet["wnids"]))
    names = dict(zip(imagenet["wnids"], imagenet["categories"], strict=True))
    assert len(set(names.values())) == 1000
    assert [names["n03126707"], names["n03710721"]] == ["construction crane", "tank suit"]
    pairs = list(zip(coco["categories"], coco["super_categories"], strict=True))
    assert (len(pairs), pairs.count(("N/A", "N/A")), pairs[18]) == (91, 10, ("dog", "animal"))
