"""Random programs. Each is a few lines of Python that leave a pipe, or a list of them, in ``p``.

A step is ``"kind of result: template"``, under the kind of item that it takes. In a template,
``<a|b>`` is one of the choices, a choice marked ``!`` is a bad argument and is rare, and ``$ints``
is fresh data of that kind. A template that begins with a dot is applied to ``p``.
"""

import re

DATA = {
    "ints": lambda r, n: r.randint(0, 9),
    "words": lambda r, n: r.choice("abc") * r.randint(1, 6) + str(n),
    "tuples": lambda r, n: (n, r.randint(0, 3), (r.randint(0, 3), [n])),
    "lists": lambda r, n: [n, r.randint(0, 3), [r.randint(0, 3), (n,)]],
    "dicts": lambda r, n: {"a": n, "b": r.randint(0, 3), "c": {r.choice("axy"): n, "z": 0}},
    "batches": lambda r, n: [r.randint(0, 9) for _ in range(r.randint(0, 4))],
    "lines": lambda r, n: (f"file{n // 4}", r.choice(["x", "y z", ""])),
    "shards": lambda r, n: r.choice(
        ["a", "{0..2}", "s{08..11}.tar", "{1..2}/{9..10}", "{0..10}", "{a..b}"] * 5
        + ["{01..100}", "{100..99}", "{3..3}"]
    ),
    "mixed": lambda r, n: r.choice([n, None, "text", (n, 1, 2), [n, 1, 2], {"a": n, "b": 1}, (), []]),
}

ANY_ITEM = [
    "same: .header(<0|1|3|20|None>)",
    "same: .set_length(<0|5|!-1>)",
    "same: .cycle(<0|1|2|!-1>)",
    "same: .cycle().header(<4|25>)",
    "same: .repeat(<2|3|!1>)",
    "same: .in_memory_cache(<|size=1|size=0>)",
    "same: .prefetch(<1|3|!0>)",
    "same: .filter(lambda x: <len(str(x)) % 2 == 0|'1' in str(x)|True|!1|!None>)",
    "same: .flatmap(lambda x: <[x]|[]|[x] * (len(str(x)) % 2)|!0>)",
    "same: .map_batches(<lambda b: b[::-1]|lambda b: b[1:]|list>, <1|3|!0>)",
    "same: p = p.sharding_filter(); p.apply_sharding(<2|3>, <0|1|!3>)",
    "same: p = in_order(p.shuffle(buffer_size=<1|3|100|!0>))",
    "same: .shuffle().set_shuffle(False)",
    "same: p = <p + IterableWrapper($same)|IterableWrapper($same).concat(p)|!p.concat([1])>",
    "same: .<mux|mux_longest>(IterableWrapper($same)<|, IterableWrapper($same)>)",
    "same: p = SampleMultiplexer({p: <1|0.2|1e8|!0>, IterableWrapper($same): <1|3>}, seed=<0|1|2>)",
    "same: a, b = p.fork(2, <1000|1000|2|-1>, <None|'deep'|!'x'>); p = a.<concat|mux|mux_longest>(b)",
    "same: a, b = p.demux(2, lambda x: <len(str(x)) % 2|0|!2|!None>, buffer_size=<1000|3>); p = b + a",
    "same: a, b = p.round_robin_demux(<2|!0>); p = a.<concat|mux_longest>(b)",
    "same: .random_split({'a': <1|0.7|3>, 'b': <1|0.3|0>}, <0|1|2>, <None|None|40>, <'a'|'b'|!'c'>)",
    "same: .enumerate().to_map_datapipe().to_iter_datapipe(<|[0]|[1, 0]>)",
    "words: .<map|threadpool_map>(<str|repr|!3|!lambda: 0|!lambda x, y: 0|!str, None, 0>)",
    "pairs: .enumerate(<|5>)",
    "pairs: .<zip|zip_longest>(<IterableWrapper($ints)|IterableWrapper($words).filter(bool)|![1]>)",
    "pairs: .zip_longest(IterableWrapper($ints), fill_value=-1)",
    "pairs: a, b = p.fork(2); p = a.zip(b.map(str))",
    "batches: .batch(<1|2|3|!0>, <True|False>)",
    "batches: .async_map_batches(later, <2|3|!0>, flatten=<True|False>, max_concurrency=<1|32>)",
    "batches: .groupby(lambda x: len(str(x)) % 3<|, buffer_size=3|, group_size=2>)",
    "ints: p = Sampler(p)",
    "end: .fork(<1|2|3|!0>, <1000|4>)",
    "end: .demux(<2|3|!0>, lambda x: [0, 1, None][len(str(x)) % 3], <True|True|False>, <1000|2>)",
    "end: .round_robin_demux(<1|2|3>, <1000|2>)",
    "end: .random_split({'a': <1|0.5>, 'b': <2|0.25>, 'c': <1|0.25>}, <0|1|2|3>)",
]

COLUMNS = [
    "any: .<map|threadpool_map>(lambda x: [x], <0|1|-1|!7>, <None|None|0|-1|[1]|![0, 1]|!7>)",
    "any: .<map|threadpool_map>(lambda x, y: (y, x), <[0, 1]|(2, 0)|[1, -1]|![0]>, <None|None|1|-1>)",
    "any: .async_map_batches(later, 2, <0|[0, 1]|[2, 0]|!7>, <None|None|1|-1>)",
    "same: .filter(<lambda x: x != 1, 1|lambda x, y: x != y, [0, 1]|!lambda x: True, [0, 1]>)",
    "any: .flatmap(<|None, 2|None, [0, 1]|lambda x, y: [y, x], [0, 1]>)",
    "any: .map_batches(list, 2, <0|[0, 1]|!7>)",
    "any: .drop(<0|1|[0, 2]|[]|-1|7|[0, 7]>)",
    "any: .slice(<0|1|-1|0, 2|0, None, 2|[2, 0]|[0, 7]|[-1]|[0], 1>)",
    "any: .flatten(<|0|1|2|[2]|[0, 2]|-1|7>)",
    "dicts: .batch(2).rows2columnar(<['a', 'b', 'c']|!['a']|!None>)",
    "end: .slice(0, 2).batch(2).collate()",
    "end: .unzip(<3|2|!4>, <1000|1000|2>, <None|[1]|![0, 1, 2, 3]>)",
    "pairs: a, b, c = p.unzip(3); p = c.zip(a)",
]

STEPS = {
    "ints": [
        "ints: .map(lambda n: <n + 1|n % 3|12 // n>)",
        "ints: .threadpool_map(lambda n: 12 // n, scheduled_tasks=<1|128|!0>, max_workers=<1|3|!0>)",
        "ints: .async_map_batches(<inverse|!str>, <1|3>)",
        "ints: .map(lambda n: 12 // n).header(<1|2|3>)",
        "ints: .flatmap(range)",
        "ints: p = in_order(p.shuffled_flatmap(range, buffer_size=<2|100|!0>))",
        "ints: .shuffled_flatmap(range, buffer_size=1)",
        "batches: .groupby(lambda n: n % <2|4>, buffer_size=<3|5>, group_size=<2|3|!9>"
        ", guaranteed_group_size=<None|1|2|!0>, drop_remaining=<True|False>)",
        "pairs: .groupby(lambda n: n % 3, keep_key=True<|, buffer_size=4|, group_size=2>)",
        "batches: .bucketbatch(<2|3|!0>, <True|False>, <1|2|100>, 1, sorted)",
        "ints: p = in_order(p.bucketbatch(2, False, 2, <1|2>, <None|sorted>, <True|False>).unbatch())",
        "pairs: .zip_with_iter(IterableWrapper(<range(10)|range(9, -1, -1)|$ints>), lambda n: n"
        ", keep_key=<True|False>, buffer_size=<None|3|100|!0><|, merge_fn=max>)",
        "pairs: .zip_with_map(<SequenceWrapper($words)|SequenceWrapper('abcdefghij')|![1]>, lambda n: n"
        ", <None|lambda a, b: [b, a]>, <True|False>)",
        "end: .batch(3).collate(<|sum|collate_fn=max>)",
    ],
    "words": [
        "batches: .max_token_bucketize(<6|9|20>, min_len=<0|3|!-1>, max_len=<None|5|!99>"
        ", buffer_size=<1|3|100|!0>, include_padding=<True|False>)",
        "pairs: .zip_with_iter(IterableWrapper($words), lambda w: w[-1], <None|lambda w: w[-1]>)",
        "words: .flatmap()",
    ],
    "tuples": COLUMNS,
    "lists": COLUMNS,
    "dicts": [
        "dicts: .<map|threadpool_map>(str, <'a'|'c'|!'q'>, <None|'b'|'new'>)",
        "any: .<map|threadpool_map>(lambda x, y: [x, y], <['a', 'b']|('c', 'a')>, <None|'new'>)",
        "any: .async_map_batches(later, 2, <'a'|['b', 'a']>, <None|'new'>)",
        "dicts: .filter(lambda b: b != 1, 'b')",
        "dicts: .add_index(<|'a'>)",
        "any: p = p.repeat(2); p = p.<add_index()|map(lambda a: a + 1, 'a')>.batch(4)",
        "any: .drop(<'a'|['a', 'c']|'q'>)",
        "any: .slice(<'a'|['c', 'a']|'q'|['a', 'q']>)",
        "any: .flatten(<|'c'|'a'|['c', 'q']>)",
        "any: .batch(3).rows2columnar(<|['b', 'a']|!['q']>)",
        "end: .drop('c').batch(2).collate()",
    ],
    "batches": [
        "any: .unbatch(<|0|-1|2|!-2>)",
        "batches: .batch(2).unbatch()",
        "any: .batch(2).unbatch(<2|-1|3>)",
        "batches: .in_batch_shuffle().map(lambda b: sorted(b, key=repr))",
        "any: p = in_order(p.shuffle(unbatch_level=<1|-1>))",
        "any: .shuffled_flatmap(<buffer_size=1).set_shuffle(True|).set_shuffle(False>)",
    ],
    "pairs": ["end: .unzip(2)", "map: .to_map_datapipe(<|lambda x: (x[1], x[0])|!lambda x: x * 2|!len>)"],
    "lines": ["lines: .lines_to_paragraphs(<|' '.join|len>)"],
    "shards": ["words: .shard_expand()"],
    "mixed": [*COLUMNS[:9], "any: .add_index()", "any: .unbatch(<|-1>)"],
    "map": [
        "map: .map(<str|lambda x: [x]|lambda x: 12 // x>)",
        "map: .batch(<1|2|3|!0>, <True|False>)",
        "map: .<concat|zip>(<SequenceWrapper($ints)|p|!IterableWrapper([1])>)",
        "map: .in_memory_cache()",
        "map: p = p.zip(p.map(str)).unzip(<2|!0>, <None|[0]|![0, 1]>)[-1]",
        "any: .to_iter_datapipe(<||[1, 0]|[]|[99]|[-1]>)",
        "any: p = in_order(p.shuffle(<|indices=[0, 1]>))",
    ],
    "text": [
        "lines: .readlines(skip_lines=<0|1|!-1>, strip_newline=<True|False>, decode=<True|False>)",
        "any: .readlines(return_path=False, decode=True, errors=<'ignore'|'strict'|'replace'>)",
        "lines: .read_from_stream(<|3|100>)",
        "any: .read_from_stream().webdataset()",
        "end: .read_from_stream(<||7>).save_to_disk(<'wb'|'b'|!'w'>, lambda name: 'out/' + name)",
    ],
    "csv": [
        "any: .parse_csv(skip_lines=<0|1>, return_path=<True|False>, as_tuple=<True|False><|, delimiter=' '>)",
        "any: .parse_csv_as_dict(skip_lines=<0|1>, return_path=<True|False><|, fieldnames=['x', 'y']>)",
    ],
    "json": ["lines: .parse_json_files(<|parse_float=str>)"],
    "tar": ["text: .load_from_tar(<|length=3|'r:'>)", "end: .load_from_tar().webdataset()"],
    "zip": ["text: .load_from_zip(<|length=3>)", "end: .<load_from_zip|decompress>()"],
    "packed": ["text: .<decompress|extract>(<||'gzip'|'LZMA'|!'rot13'>)"],
    "xz": ["text: .load_from_xz()"],
    "bz2": ["text: .load_from_bz2()"],
}

CHECK = "<|||.check_hash(SHA256)|.check_hash(MD5, 'md5')|!.check_hash(MD5)|!.check_hash({})|!.check_hash({}, 'x')>"
FILES = [
    f"text: FileLister('in/text', <''|'*.txt'|['0*', '2*']>, recursive=<True|False>).open_files('b'){CHECK}",
    "text: FileLister(['in/text', <'in/csv/0.csv'|!'in/absent'>]).open_files(<|'rt', 'utf-8'|!'w'|!'b', 'utf-8'>)",
    "<text|csv>: IterableWrapper(['in/odd']).list_files(<'bom*'|'latin*'|'ragged*'>).open_files('b')",
    f"csv: FileLister('in/csv', length=<-1|3>).open_files('b'){CHECK}",
    "<csv|text>: FileLister('in/csv').open_files('r', 'utf-8', <-1|3>)",
    "json: FileLister(<'in/json'|'in/broken/cut.json'>).open_files(<'b'|'r', 'utf-8'>)",
    f"tar: FileLister(<'in/tar'|'in/tar', '*.tar'|'in/tar', '*z'|!'in/broken/noise.tar'>).open_files('b'){CHECK}",
    "tar: FileLister('in/tar', <'*.tar'|'*.gz'|'*.xz'>).open_files('b').decompress()",
    "end: FileLister('in/tar').open_files('b').decompress()",
    "tar: FileLister('in/nested/tars.zip').open_files('b').load_from_zip()",
    "zip: FileLister('in/nested/zips.tar').open_files('b').load_from_tar()",
    f"zip: FileLister(<'in/zip'|'in/zip'|'in/broken/cut.zip'>).open_files('b'){CHECK}",
    "packed: FileLister(<'in/packed'|'in/packed', '*.gz'|'in/broken/cut.gz'|!'in/text'>).open_files('b')",
    "xz: FileLister('in/packed', <'*.xz'|'*.txt.xz'>).open_files('b')",
    "bz2: FileLister('in/packed', '*.bz2').open_files('b')",
    f"lines: FileLister('in/csv').open_files('b').read_from_stream(){CHECK}",
    "lines: FileLister('in/csv').open_files('b').read_from_stream(5).check_hash(SHA256)",
    "<tar|zip|xz>: IterableWrapper([<'in/tar/0.tar'|('name', b'bytes')|(1, 2)>])",
]
STREAMS = {"text", "csv", "json", "tar", "zip", "packed", "xz", "bz2"}


def program(random):
    """Return the text of one random program."""

    def choose(match):
        choices = match[1].split("|")
        weights = [0.1 if choice.startswith("!") else 1 for choice in choices]
        return random.choices(choices, weights)[0].removeprefix("!")

    def data(match):
        make = DATA.get(kind if match[1] == "same" else match[1], DATA["ints"])
        return repr([make(random, n) for n in range(random.choice([0, 1, 2, 5, 6, 9, 12]))])

    def filled(template):
        result, text = re.sub(r"\$(\w+)", data, re.sub(r"<([^<>]*)>", choose, template)).split(": ", 1)
        return kind if result == "same" else result, text

    kind = random.choice([*DATA, "ints", "ints", "tuples", "dicts", "map", "map", *["files"] * 4])
    if kind == "files":
        kind, source = filled(random.choice(FILES))
    elif kind == "map":
        kind, source = filled("map: SequenceWrapper(<$ints|$ints|$words|range(7)>)")
    else:
        kind, source = filled("same: IterableWrapper($same)<|||.filter(lambda x: True)>")
    lines, wanted = [f"p = {source}"], random.randint(1, 5)
    while kind != "end" and len(lines) <= wanted:
        own = kind in STEPS and (kind == "map" or kind in STREAMS or random.random() < 0.6)
        kind, step = filled(random.choice(STEPS[kind] if own else ANY_ITEM))
        lines.append(f"p = p{step}" if step.startswith(".") else step)
    return "\n".join(lines)
