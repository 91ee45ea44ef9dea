"""Files as people have them, against SciPy, NumPy and the standard library."""

import gzip
import io
import lzma
import os
import pickle
import tarfile
import threading
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from numpy.testing import assert_array_equal

import insum

DENSE = np.array([[0, 1.5, 0], [0, 0, -2], [0.25, 0, 0]])
MTX = (
    b"%%MatrixMarket matrix coordinate real general\n3 3 3\n1 2 1.5\n2 3 -2\n3 1 .25\n"
)
EDGES = "0 1 1.5\n1 2 -2\n2 0 .25\n"


@pytest.fixture
def read(tmp_path):
    def read(name, contents, **options):
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return insum.read(path, **options)

    return read


def pack(name, members):
    file = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, contents in members.items():
                archive.writestr(member, contents)
        return file.getvalue()
    mode = {"tar": "w", "xz": "w:xz"}.get(name.rpartition(".")[2], "w:gz")
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for member, contents in members.items():
            info = tarfile.TarInfo(member)
            info.size = len(contents)
            archive.addfile(info, io.BytesIO(contents))
    return file.getvalue()


def list_edges(A):
    entries = zip(*A.coords, A.values, strict=True)
    return [(A.names[i], A.names[j], x) for i, j, x in entries]


@pytest.mark.parametrize("name", ["g.edges", "g.edgelist", "G.EDGES"])
def test_endings_of_edge_lists(read, name):
    assert_array_equal(read(name, EDGES).to_dense(), DENSE)


def test_format_overrides_the_name(read):
    with pytest.raises(insum.Error, match="set format"):
        read("out.graph", EDGES)
    assert_array_equal(read("out.graph", EDGES, format="txt").to_dense(), DENSE)
    assert_array_equal(read("a.txt", MTX, format="mtx").to_dense(), DENSE)
    with pytest.raises(insum.Error, match="format must be mtx"):
        read("a.txt", MTX, format="matlab")


@pytest.mark.parametrize("contents", [MTX, gzip.compress(MTX)], ids=["plain", "gzip"])
def test_pipe(tmp_path, contents):
    os.mkfifo(path := tmp_path / "pipe")
    writer = threading.Thread(target=path.write_bytes, args=(contents,))
    writer.start()
    assert_array_equal(insum.read(path, format="mtx").to_dense(), DENSE)
    writer.join()


def test_advice_can_be_followed(read):
    text = "user;item;time;rating\n0;1;99;1,5\n"
    A = read("a.csv", text, columns=(1, 2, 4), decimal="comma")
    assert_array_equal(A.to_dense(), [[0, 1.5], [0, 0]])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.edges", "ann bo 2\nbo Zoë 3\nZoë ann 4\n"),
        (
            "a.edgelist",
            "ann bo {'weight': 2}\nbo Zoë {'weight': 3}\nZoë ann {'weight': 4}",
        ),
        (
            "a.csv",
            "\ufeffsource,target,weight\r\nann,bo,2\r\nbo,Zoë,3\r\nZoë,ann,4\r\n",
        ),
        ("a.csv", 'to, from, w\n"bo", ann, 2\nZoë,bo,3\nann,"Zoë",4\n'),
        ("a.csv", ",source,target,weight\n0,ann,bo,2\n1,bo,Zoë,3\n2,Zoë,ann,4\n"),
        ("a.tsv", "ann\tbo\t2\n\nbo\tZoë\t3\nZoë\tann\t4\n"),
    ],
)
def test_names(read, name, text):
    A = read(name, text)
    assert A.names == ("ann", "bo", "Zoë")
    assert list_edges(A) == [("ann", "bo", 2), ("bo", "Zoë", 3), ("Zoë", "ann", 4)]
    assert pickle.loads(pickle.dumps(A)).names == A.names


def test_names_keep_their_spaces_and_commas(read):
    A = read("a.csv", 'from,to\nNew York,"Paris, TX"\n"Paris, TX","a ""b"""\n')
    assert A.names == ("New York", "Paris, TX", 'a "b"')
    assert read("a.tsv", "New York\tSan José\nSan José\tRome\n").shape == (3, 3)


def test_two_files_are_not_matched_by_number(read):
    A, B = read("a.edges", "ann bo\nbo cy\n"), read("b.edges", "bo cy\nann bo\n")
    for combine in A.__sub__, (A + A.T).__matmul__:
        with pytest.raises(insum.Error, match=r"names=first\.names"):
            combine(B)
    B = read("b.edges", "bo cy\nann bo\n", names=A.names)
    assert not (A - B).to_dense().any()
    assert A[[2, 1, 0]].names is None
    with pytest.raises(insum.Error, match="'cy', which is not among names"):
        read("b.edges", "bo cy\n", names=["bo"])


def test_a_data_frames_numbers_are_not_taken_for_an_edge(read):
    with pytest.raises(insum.Error, match="may be an edge or a header"):
        read("a.csv", "0,1,2\n0,1,0.5\n")
    with pytest.raises(insum.Error, match="format to table"):
        read("a.csv", "0.5,1.5,2\n")


def test_numbers_as_names(read):
    text = "35\t1033\n35\t103482\nbradshaw97\t35\n"
    A = read("cora.cites", text)
    assert A.names == ("35", "1033", "103482", "bradshaw97")
    assert_array_equal(A.coords, [[0, 0, 3], [1, 2, 0]])
    with pytest.raises(insum.Error, match="set names to true"):
        read("a.txt", text)
    assert read("a.txt", text, names=True).names == A.names
    assert read("a.txt", EDGES).names is None


def test_a_first_line_of_names_in_doubt(read):
    text = "gene,protein\np53,mdm2\nmdm2,atm\n"
    with pytest.raises(insum.Error, match="set header"):
        read("a.csv", text)
    assert read("a.csv", text, header=True).names == ("p53", "mdm2", "atm")
    assert read("a.csv", text, header=False).shape == (5, 5)


@pytest.mark.parametrize("before", [0, 1, 100])
def test_a_name_is_not_lost_as_a_comment(read, before):
    text = "source,target\n" + "ann,bo\n" * before + "{},ann\nbo,cy\n# some, notes\n"
    with pytest.raises(insum.Error, match="may be a comment or an edge"):
        read("a.csv", text.format("#python"))
    assert read("a.csv", text.format('"#python"')).entries == before + 2


def test_many_names_are_numbered_in_order(read):
    ends = np.random.default_rng(0).integers(50_000, size=(400_000, 2))
    A = read("a.edges", "".join(f"n{i} n{j}\n" for i, j in ends))
    assert A.names == tuple(f"n{x}" for x in dict.fromkeys(ends.ravel()))
    numbers = np.array([int(name[1:]) for name in A.names])
    assert_array_equal(numbers[A.coords], ends.T)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1.5,2\n3,-4\n", {}),
        ("  1.5   2\r\n3\t-4", {}),
        ("height,width\n1.5,2\n3,-4\n", {}),
        (",0,1\n0,1.5,2\n1,3,-4\n", {}),
        ("a;b\n1,5;2\n3;-4\n", {"decimal": "comma"}),
        ("p1\t1.5\t2\tcat\np2\t3\t-4\tdog\n", {"columns": range(2, 4)}),
    ],
)
def test_tables(read, text, options):
    table = read("x.csv", text, format="table", **options)
    assert_array_equal(table, np.array([[1.5, 2], [3, -4]]), strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3\n", "x.csv:2: expected 2 fields"),
        ("1,2\n3,\n", "x.csv:2: "),
        ("0,1,2\n4,5,6\n", "set header"),
        ("p1,1,2\np2,3,4\n", "columns"),
        ("", "no rows"),
        (",1.5,2.5\n3.5,4.5,5.5\n", "set header"),
        ("x,y\n1,2\n,\n3,4\n", "x.csv:3: expected 2 fields"),
        ('x\n1\n""\n3\n', "x.csv:3: expected 1 field"),
        ("NA,NA\n1,2\n", "'NA' is not a number"),
    ],
)
def test_bad_tables(read, text, message):
    with pytest.raises(insum.Error, match=message):
        read("x.csv", text, format="table")


def test_a_wide_table_is_no_edge_list(read):
    with pytest.raises(insum.Error, match="format to table"):
        read("x.csv", "0,1,2,3,4\n5,6,7,8,9\n")


@pytest.mark.parametrize("name", ["m.tar.gz", "m.tgz", "m.tar", "m.tar.xz", "m.zip"])
def test_archives(read, name):
    members = {"m/README.txt": b"A matrix", "m/m_b.mtx": b"", "m/m.mtx": MTX}
    members |= {"m/._m.mtx": b"\0", "m/g.edges": b"0 1 7\n"}
    contents = pack(name, members)
    assert_array_equal(read(name, contents).to_dense(), DENSE)
    assert read(name, contents, member="g.edges").values.tolist() == [7]
    with pytest.raises(insum.Error, match=r"'m/g\.edges'; set member"):
        read(name, contents, member="none")
    with pytest.raises(insum.Error, match="set member"):
        read(name, pack(name, {"a.mtx": MTX, "b.mtx": MTX}))
    with pytest.raises(insum.Error, match=name):
        read(name, contents[: 1100 if name == "m.tar" else len(contents) // 2])


def test_the_member_is_the_one_that_was_meant(read):
    members = {"a.cites": b"1 2\n", "old/a.cites": b"", "a.content": b"7 8 9\n"}
    contents = pack("a.zip", members)
    assert read("a.zip", contents, member="a.cites").entries == 1
    del members["old/a.cites"]
    with pytest.raises(insum.Error, match="set member"):
        read("a.zip", pack("a.zip", members), format="table")


def test_xz(read):
    contents = lzma.compress(MTX)
    assert_array_equal(read("a.mtx.xz", contents).to_dense(), DENSE)
    with pytest.raises(insum.Error, match="cannot unpack"):
        read("a.mtx.xz", contents[:-20])


@pytest.mark.parametrize("name", ["m.tgz", "m.zip"])
def test_an_archive_may_not_unpack_without_end(read, name):
    with pytest.raises(insum.Error, match="256 MiB and 200 times its size"):
        read(name, pack(name, {"m.mtx": bytes(257 << 20)}))


def test_dlmc(read):
    A = read("a.smtx", "2, 4, 3\n0 1 3 \n2 0 3 \n")
    assert_array_equal(A.to_dense(), [[0, 0, 1, 0], [1, 0, 0, 1]])
    for text, message in [
        ("2, 4, 3\n0 1 3\n2 0\n", "promises"),
        ("2, 4, 3\n0 4 3\n2 0 3\n", "do not rise"),
        ("2, 4, 3\n0 1 3\n2 0 4\n", "column 4 is outside"),
        ("2, 4, 3\n0 1 3\n2 -1 3\n", "a.smtx:3"),
    ]:
        with pytest.raises(insum.Error, match=message):
            read("a.smtx", text)


def test_skew_symmetric_pattern(tmp_path):
    M = scipy.sparse.coo_array(np.array([[0, -1, 0], [1, 0, -1], [0, 1, 0]]))
    scipy.io.mmwrite(path := tmp_path / "a.mtx", M, field="pattern")
    assert "pattern skew-symmetric" in path.read_text()
    assert_array_equal(insum.read(path).to_dense(), scipy.io.mmread(path).toarray())


def test_a_tab_is_shown_as_one(read):
    with pytest.raises(insum.Error, match=r"1\\t2"):
        read("a.mtx", b"%%MatrixMarket matrix coordinate real general\n1\t2\n")


@pytest.mark.parametrize("name", ["a.mtx", "a.tns.gz", "a.csv", "a.tsv", "a.edges"])
@pytest.mark.parametrize(
    "dense", [DENSE, np.pad(DENSE, ((1, 2), (1, 0))), np.zeros((2, 3))]
)
def test_sparse_round_trip(tmp_path, name, dense):
    insum.write(tmp_path / name, scipy.sparse.csr_array(dense / 3))
    assert_array_equal(insum.read(tmp_path / name).to_dense(), dense / 3)


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_others_read_what_is_written(tmp_path, make):
    x = make(DENSE / 3).T
    for name, load in [
        ("a.npy", np.load),
        ("a.mtx", scipy.io.mmread),
        ("a.csv", lambda path: np.loadtxt(path, delimiter=",", skiprows=1)),
        ("a.txt", lambda path: insum.read(path, format="table")),
    ]:
        insum.write(tmp_path / name, x)
        assert_array_equal(load(tmp_path / name), DENSE.T / 3)


def test_a_written_table_is_not_read_as_edges(tmp_path):
    insum.write(path := tmp_path / "a.csv", np.array([[0, 1], [1, 0]]))
    with pytest.raises(insum.Error, match="format to table"):
        insum.read(path)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("a.npy", scipy.sparse.eye_array(2), r"needs \.mtx or \.tns"),
        ("a.edges", DENSE, "holds a sparse matrix"),
        ("a.csv", DENSE * 1j, "complex values need"),
        ("a.mtx", np.ones((2, 2, 2)), "rank 3"),
        ("a.xyz", DENSE, "must end in"),
        ("a.npy", "text", "expected an array"),
    ],
)
def test_a_refused_write_keeps_the_old_file(tmp_path, name, tensor, message):
    (path := tmp_path / name).write_text("old")
    with pytest.raises(insum.Error, match=message):
        insum.write(path, tensor)
    assert path.read_text() == "old"
