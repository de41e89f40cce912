"""From Python 3.14 on, annotations may name, without quotes, what is imported only for type checkers."""

import sys

import pytest
from support.programs import output_of

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")

PROGRAM = """
import dataclasses, pickle
from headrace._cache.samples.step_keys import step_key
from headrace._cli.scripts import _needed_arguments
from headrace.dataloader2 import DataLoader2

class Numbers(hr.IterDataPipe[int]):
    def __iter__(self) -> Iterator[Tensor]:
        yield from range(4)

@dataclasses.dataclass
class Add:
    amount: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return x + self.amount

def factorial(x: Tensor, one: Tensor = 1, *, unused: Tensor = None) -> Tensor:
    return x * factorial(x - 1) if x else one

if __name__ == "__main__":
    pipe = Numbers().map(factorial).map(Add(1)).map(lambda x: factorial(1) * x)
    with hr.Loader(pipe, workers=1) as loader:
        for each in (pipe, loader, pickle.loads(pickle.dumps(pipe)), DataLoader2(pipe)):
            assert list(each) == [2, 2, 3, 7]
    assert step_key(pipe.map(Add(1))) != step_key(pipe.map(Add(2)))
    print(_needed_arguments(factorial))
"""


def test_functions_and_classes_that_have_them_are_checked_pickled_and_digested(tmp_path):
    assert output_of(PROGRAM, tmp_path) == "['x']"
