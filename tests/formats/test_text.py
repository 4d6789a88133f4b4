from pathlib import Path

import pytest

from libreseg import DataError
from libreseg.formats.text import read_json, read_yaml

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_yaml, BOMB, "expands past"),
        (read_yaml, MERGE_BOMB, "expands past"),
        (read_yaml, "names: " + "[" * 500_000, "nest"),
        (read_yaml, "".join(f"{' ' * depth}a:\n" for depth in range(99)), "nested past"),
        (read_yaml, "names: &a [*a]", "recursive"),
        (read_yaml, "a: &a {<<: *a, <<: 7}", "Cannot read"),
        (read_json, "[" * 500_000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_small_file_that_would_take_for_ever_is_refused(read, text, message):
    Path("file").write_text(text)
    with pytest.raises(DataError, match=message):
        read(Path("file"))


def test_merge_keys_are_followed_and_scalars_stay_text():
    Path("file").write_text(
        "base: &base {ignore_index: 011, names: [no]}\nmore: &more {val: a}\n<<: [*base, *more]\nval: b"
    )
    fields = read_yaml(Path("file"))
    assert (fields["ignore_index"], fields["names"], fields["val"]) == ("011", ["no"], "b") and "<<" not in fields
