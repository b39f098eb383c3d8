"""Names in a list of pairs are read whole."""

import unicodedata

import pytest

import dvpf
from dvpf.data.importers.protocols import read_protocol
from support import written

NAMES = ["masked 7.jpg", "Lee, Ann/1,2.jpg", "7.jpg"]


def pairs_in(tmp_path, text, name="pairs.txt"):
    protocol = read_protocol(written(tmp_path, text.encode(), name))
    sides = zip(protocol.first, protocol.second, protocol.same, strict=True)
    return [(protocol.files[first], protocol.files[second], same) for first, second, same in sides]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.csv", 'first photo,second photo,same\n{0},"{1}",1\n{0},{2},0'),
        ("list.csv", ',a,b,same,note\n5, {0}, "{1}", True, in the dark\n6, {0}, {2}, False,'),
        ("list.csv", "Pairs of 2024\r\n{0};{1};1,0\r\n\r\n{0};{2};0,0\r\n"),
        ("list.tsv", "{0}\t{1}\t1\n{0}\t{2}\t0"),
        ("list.txt", "1|{0}|{1}\n0|{0}|{2}"),
        ("list.txt", '"{0}" "{1}" 1 dark\n"{0}"  {2} 0'),
    ],
)
def test_names_keep_their_spaces_and_commas(tmp_path, name, text):
    assert pairs_in(tmp_path, text.format(*NAMES), name) == [(NAMES[0], NAMES[1], True), (NAMES[0], NAMES[2], False)]


def test_names_without_an_ending_keep_their_spaces(tmp_path):
    assert pairs_in(tmp_path, "a 1,a 2,1\na 1,b 1,0") == [("a 1", "a 2", True), ("a 1", "b 1", False)]
    assert pairs_in(tmp_path, "1 1\nA b\t1\t2\nA b\t1\tC\t3")[1] == ("A b/A b_0001.jpg", "C/C_0003.jpg", False)


@pytest.mark.parametrize("line", ["masked 7.jpg 8.jpg 0", "7.jpg masked 8.jpg 0", "2024 7.jpg 8.jpg 0"])
def test_unquoted_spaces_in_a_spaced_list_are_refused(tmp_path, line):
    with pytest.raises(dvpf.DvpfError, match=r"line 2: .* double quotes"):
        pairs_in(tmp_path, f"1.jpg 2.jpg 1\n{line}")


def test_only_plain_text_mixes_separators(tmp_path):
    assert pairs_in(tmp_path, "a.jpg b.jpg\t1\na.jpg c.jpg\t0")[1] == ("a.jpg", "c.jpg", False)
    with pytest.raises(dvpf.DvpfError, match=r"pairs\.csv"):
        pairs_in(tmp_path, "Ann Lee/1.jpg,1\nAnn Lee/2.jpg,0", "pairs.csv")


def test_a_pair_without_endings_is_not_dropped_among_others(tmp_path):
    assert pairs_in(tmp_path, "a.jpg b.jpg 1\nc d 0\na.jpg c.jpg 0")[1] == ("c", "d", False)


def test_a_person_is_one_however_their_accent_is_written(tmp_path):
    text = f"Zoë 1 {unicodedata.normalize('NFD', 'Zoë')} 2\nZoë 1 Ann 1"
    assert [same for *_, same in pairs_in(tmp_path, text)] == [True, False]


@pytest.mark.parametrize(
    "text",
    ["a b\t1\na c\t0", "a b\ttarget\na c\tnontarget", "a.jpg b.jpg\t1\na.jpg c.jpg\t0", "a b\t1\na\tc\t0\nc\td\t1"],
)
def test_two_names_in_one_cell_are_named_as_the_fault(tmp_path, text):
    with pytest.raises(dvpf.DvpfError, match=r"line 1: 'a\S* b\S*' is one cell.* same separator"):
        pairs_in(tmp_path, text, "pairs.tsv")
