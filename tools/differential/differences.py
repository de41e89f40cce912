"""The deliberate differences, by their names in docs/reference/torchdata.md.

None of them excuses a pipeline. Each is an edit of the program that makes TorchData do what the page
says headrace does, and the edited program must then give exactly headrace's outcome.
"""

import re
from itertools import combinations

DIFFERENCES = {
    "Sums": {r"(\w) \+ (a|IterableWrapper\(.*\))$": r"\1.concat(\2)"},
    "Copied items": {r"p\.((?:threadpool_)?map|async_map_batches|add_index)\(": r"p.map(copied).\1("},
    "Errors in order": {
        r"threadpool_map\((.*?)(, scheduled_tasks=[1-9].*workers=[1-9])?\)$": r"map(\1)",
        r"shuffled_flatmap\(range, buffer_size=1\)": "flatmap(range)",
    },
    "Two bad items": {r"(async_map_batches\(later), 2, 0,": r"\1, 1, 0,"},
    "Prefetch errors": {r"\.prefetch\(": ".map(lambda item: item).prefetch("},
    "Full fork buffer": {r"(\.fork\(3|\.unzip\(\d), ([24])\b": r"\1, \2 + 1"},
    "Header": {r"p = (.*)\.header\((\d+)\)": r"p = exact_header(\1, \2)"},
    "Empty cycle": {r"\.cycle\(\)": ".cycle(30).filter(lambda item: True)"},
    "Column 0": {r"\.flatten\(0\)": ".flatten([0])"},
    "Negative columns": {r"\.(drop|flatten)\(-1\)": r".\1(2)", r"\.slice\(\[-1\]\)": ".slice([2])"},
    "Items without columns": {
        r"p = (p\.(?:drop|flatten|slice)\([^()]*\))": r"p = only_on_columns(p, lambda p: \1)"
    },
    "Counting elements": {
        r"p = (p\.shuffled_flatmap\((?!range).*)": r"p = sized_if_source_is(p, lambda p: \1)"
    },
    "No indices": {r"p\.to_iter_datapipe\(\[\]\)": "IterableWrapper([])"},
    "Negative indices": {
        r"\.to_iter_datapipe\(\[-1\]\)": ".to_iter_datapipe([len(p) - 1 if len(p) else -99])"
    },
    "Evicted groups": {
        r"keep_key=True, buffer_size=4\)": r"\g<0>.map(lambda pair: (pair[1][0] % 3, pair[1]))"
    },
    "Zero weights": {r"'b': 0\}, ": "'b': 1e-300}, "},
    "Failed loads": {
        r"p = (p|p\.enumerate\(\))(\.to_map_datapipe\(.*?\))(?=$|\.to_iter)": r"p = AllOrNothing(\1, lambda p: p\2)"
    },
    "Whole batches": {r"p\.batch\((\d, \w+)\)$": r"whole_batches(p, \1)"},
    "Building reads nothing": {
        r"p = (.*)\.to_iter_datapipe\(\)": r"p = built_late(\1, lambda p: p.to_iter_datapipe())",
        r"in_order\(p\.shuffle\(\)\)": "in_order(built_late(p, lambda p: p.shuffle()))",
    },
    "Chunks": {
        r"(\.read_from_stream\(5\))(\.check_hash\(.*\))": r"\2\1",
        r"\.read_from_stream\(7\)\.save": ".read_from_stream().save",
    },
    "Saving modes": {r"\.save_to_disk\('\w+'": ".map(encoded, 1).save_to_disk('wb'"},
    "Paths for streams": {r"IterableWrapper\(\['in/tar/0.tar'\]\)": r"\g<0>.open_files('b')"},
    "Byte order mark": {
        r"(?s)('bom\*'.*?(?:decode=True|parse_csv\w*\(skip_lines=\d))": r"\1, encoding='utf-8-sig'"
    },
    "Exact suffix": {
        r"\.load_from_xz\(\)": ".load_from_xz().map(lambda name: name.replace('/bo', '/box'), 0)"
    },
    "Tar suffixes": {r"(FileLister\('in/tar'\)\.open_files\('b'\))\.decompress\(\)": r"\1.decompress('tar')"},
    "Format by content": {
        r"\.(decompress|extract)\('(gzip|LZMA)'\)": r".\1()",
        r"load_from_tar\('r:'\)": "load_from_tar()",
    },
    "Truncated files": {r"(cut\.gz.*\n.*)": r"\1.map(read_whole, 1)"},
    "Empty files": {r"\.read_from_stream\(": ".read_even_if_empty("},
    "Plain files": {
        r"(\A.*(?:'in/text'|b'bytes').*\np = p)\.(?:decompress|extract)\(\)": r"\1.flatmap(as_stream)"
    },
    "Bytes that do not decode": {
        r"(?s)('latin\*'.*?readlines\(skip_lines.*?decode=True)": r"\1, errors='strict'",
        r"('latin\*'.*\np = p)(?=\.parse_csv)": r"\1.map(valid_utf8, 1)",
    },
    "CSV": {r"(\.parse_csv\(.*)\)$": r"\1, strict=True)", r"\.parse_csv_as_dict\(": ".parse_records("},
    "Over the budget": {r"\.max_token_bucketize\((\d+), min_len=\d, max_len=None": r".map(at_most(\1))\g<0>"},
}


def corrected_programs(program):
    """Return ``(names, edited program)`` for each set of differences that apply, the smallest first."""
    names = [name for name in DIFFERENCES if _edited(program, [name]) != program]
    sets = (chosen for size in range(1, len(names) + 1) for chosen in combinations(names, size))
    return [(chosen, _edited(program, chosen)) for chosen in sets]


def _edited(program, names):
    for name in names:
        for pattern, replacement in DIFFERENCES[name].items():
            program = re.sub(pattern, replacement, program, flags=re.MULTILINE)
    return program


def agree(ours, theirs):
    """Say whether two outcomes are equal. Our error may be of a subclass of TorchData's."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        if "error" in ours and "error" in theirs:
            return theirs["error"][0] in ours["error"] and "Hang" not in ours["error"]
        return ours.keys() == theirs.keys() and all(agree(ours[key], theirs[key]) for key in ours)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    return ours == theirs
