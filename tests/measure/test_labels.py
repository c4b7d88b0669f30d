import pytest

from vit_deploy import InputError
from vit_deploy.measure.labels import Classes, true_classes

CLASSES = Classes(["tabby, tabby cat", "crane", "Golden Retriever", "crane"], 4)


def from_table(tmp_path, content):
    (tmp_path / "labels.csv").write_bytes(content)
    files = [tmp_path / "a.jpg", tmp_path / "dogs" / "b.JPG"]
    return true_classes(tmp_path, files, tmp_path / "labels.csv", CLASSES)


@pytest.mark.parametrize(
    "content",
    [
        b"a.jpg,0\nb.JPG,2",
        b"\xef\xbb\xbffile,label\r\na.jpg,0\r\n\r\ndogs\\b.JPG,2.0\r\n",
        b"My labels\n\nfile;label\na.jpg;tabby, tabby cat\nb.JPG; golden_retriever\n;\n",
        b'label\tfile\n"Tabby cat"\t./a.jpg\n2\tdogs/b.JPG\n',
        b",file,label\n0,a.jpg,0\n1,b.JPG,2\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert from_table(tmp_path, content) == [0, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.jpg,0\nb.JPG,4", "row 2: '4' names none"),
        (b"a.jpg,crane\nb.JPG,2", "row 1: 'crane' names 2"),
        (b"a.jpg,0\na.jpg,1\nb.JPG,2", "two labels"),
        (b"a.jpg,0", "no row for dogs"),
        (b"a.jpg,0,1\nb.JPG,2,3", "which column"),
        ("a.jpg,0".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        from_table(tmp_path, content)


def test_folders_are_classes_only_if_they_are_named_after_them(tmp_path):
    def classes(*folders):
        return true_classes(
            tmp_path, [tmp_path / name / "x.jpg" for name in folders], None, CLASSES
        )

    assert classes("golden_retriever", "tabby", "3") == [2, 0, 3]
    assert classes("monday", "tabby") is None
