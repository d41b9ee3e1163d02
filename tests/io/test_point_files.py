"""Points in files. The formats' own libraries, or bytes written here, are the oracles."""

import gzip
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from backends import require
from numpy.testing import assert_allclose, assert_array_equal

from pointbox.io import Cloud, read_points, write_points

NAMED = [
    "ply",
    "ply.gz",
    "pcd",
    "las",
    "laz",
    "e57",
    "feather",
    "csv",
    "xyz",
    "txt",
    "asc",
    "pts",
    "tsv",
]
MAP = np.array([512_345.678, 5_412_345.678, 312.5])
PLY = "ply\nformat {} 1.0\nelement vertex {}\n" + "".join(f"property float {c}\n" for c in "xyz")
PCD = "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {1}\nHEIGHT 1\n"
PCD += "POINTS {1}\nDATA {0}\n"
POINTS = [[1.5, -2, 3], [4, 5.25, 6]]


def survey(size=50, seed=0):
    rng = np.random.default_rng(seed)
    fields = {
        "intensity": rng.integers(0, 65536, size).astype(np.uint16),
        "classification": rng.integers(0, 32, size).astype(np.uint8),
        "gps_time": 1e9 + rng.random(size),
        "deviation": rng.standard_normal(size),
    }
    return Cloud(MAP + rng.uniform(-100, 100, (size, 3)).round(3), fields)


def literal_lzf(data):
    """Valid LZF that compresses nothing, with PCD's two sizes in front."""
    runs = (data[i : i + 32] for i in range(0, len(data), 32))
    packed = b"".join(bytes([len(run) - 1]) + run for run in runs)
    return struct.pack("<II", len(packed), len(data)) + packed


@pytest.mark.parametrize("size", [0, 1, 50])
@pytest.mark.parametrize("ending", [*NAMED, "npy", "PLY"])
def test_survey_points_keep_their_precision_and_fields(file, ending, size):
    cloud, path = survey(size), file(f"site.{ending}")
    write_points(path, cloud)
    back = read_points(path)
    assert_allclose(back.xyz, cloud.xyz, rtol=0, atol=1e-7 if "la" in ending else 0)
    names = back.fields if ending == "npy" else cloud.fields
    for name, column in zip(names, cloud.fields.values(), strict=True):
        assert_array_equal(back.fields[name], column)
    assert [p.name for p in path.parent.iterdir()] == [path.name]


@pytest.mark.parametrize(
    ("name", "columns", "width"), [("a.bin", None, 4), ("A.PCD.BIN", None, 5), ("a.pcd.bin", 6, 6)]
)
def test_bin_columns(file, name, columns, width):
    rows = np.arange(60, dtype="<f4").reshape(-1, width)
    cloud = read_points(file(name, rows.tobytes()), columns=columns)
    assert_array_equal(np.column_stack([cloud.xyz, *cloud.fields.values()]), rows)
    write_points(file(name), cloud[::-1], columns=columns)
    assert file(name).read_bytes() == rows[::-1].tobytes()


def test_bin_is_padded_with_zeros(file):
    write_points(file("a.bin"), POINTS)
    assert np.fromfile(file("a.bin"), "<f4").tolist() == [1.5, -2, 3, 0, 4, 5.25, 6, 0]


@pytest.mark.parametrize(
    ("name", "cloud", "cause"),
    [
        ("a.bin", Cloud([MAP]), "float32, which cannot hold the values of 'x'"),
        ("a.bin", np.ones((2, 6)), "--columns 6"),
        ("a.ply", Cloud(POINTS, {"time": [2**60 + 1, 0]}), "cannot hold the values of the field"),
        ("a.pcd", Cloud(POINTS, {"kind": ["tree", "pole"]}), "'kind'"),
        ("a.las", Cloud([[0, 0, 0], [1e12, 0, 0]]), "span more than LAS can hold"),
        ("a.npy", np.ones((3, 5000)), r"shape \(N, 3\)"),
        ("a.obj", POINTS, "must end in one of .bin"),
    ],
)
def test_a_write_that_would_lose_something_leaves_the_old_file(file, name, cloud, cause):
    path = file(name, "old")
    with pytest.raises(ValueError, match=cause):
        write_points(path, cloud)
    assert [p.read_text() for p in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("ending", ["las", "laz"])
@pytest.mark.parametrize(("version", "layout"), [("1.2", 3), ("1.4", 8)])
def test_las_keeps_its_records_and_header(file, ending, version, layout):
    path, laspy, rng = file(f"a.{ending}"), require("laspy"), np.random.default_rng(0)
    header = laspy.LasHeader(version=version, point_format=layout)
    header.scales, header.offsets = np.array([0.001, 0.001, 0.01]), MAP.round()
    header.add_extra_dim(laspy.ExtraBytesParams("normal", "3i2"))
    header.add_extra_dim(laspy.ExtraBytesParams("gain", "u2", scales=[0.1], offsets=[-5]))
    header.vlrs.append(laspy.VLR("survey", 7, record_data=b"zone 32"))
    records = np.frombuffer(rng.bytes(40 * header.point_format.size), header.point_format.dtype())
    source = laspy.LasData(header, laspy.PackedPointRecord(records.copy(), header.point_format))
    source.write(path)
    write_points(path, read_points(path)[[7, 3, 30]])
    back = laspy.read(path)
    assert back.points.array.tobytes() == records[[7, 3, 30]].tobytes()
    assert_array_equal([back.header.scales, back.header.offsets], [header.scales, header.offsets])
    assert back.vlrs.get_by_id("survey")[0].record_data == b"zone 32"
    assert back.header.are_points_compressed == (ending == "laz")


def test_a_field_that_las_would_round_gets_a_dimension_of_its_own(file):
    write_points(file("a.las"), Cloud(POINTS, {"intensity": [0.25, 0.5], "return_number": [1, 99]}))
    fields = read_points(file("a.las")).fields
    assert fields["intensity_extra"].tolist() == [0.25, 0.5]
    assert fields["return_number_extra"].tolist() == [1, 99]


ORGANISED = np.array([POINTS[0], [np.nan] * 3, POINTS[1], [np.nan] * 3], "<f4")
ASCII_PLY = PLY.format("ascii", 2) + "end_header\n1.5 -2 3\n4 5.25 6\n"
SAVED = {
    "plain.csv": "x,y,z\n1.5,-2,3\n4,5.25,6",
    "german.CSV": "\ufeffScan; 3. Mai\r\n\r\nZ;X;Y\r\n3;1,5;-2\r\n;;\r\n6;4;5,25\r\n\r\n",
    "quoted.csv": '"X [m]","Y [m]","Z [m]",\n"1,5",\N{MINUS SIGN}2,3,\n4,"5,25",6,\n',
    "titled.csv": "Points with x y z in metres\nx,y,z\n1.5,-2,3\n4,5.25,6\n",
    "gaps.csv": "x,y,z,i\n1.5,-2,3,1\n,,,0\nnan,NaN,nan,0\n4,5.25,6,1\n",
    "bare.csv": "1.5, -2, 3\n4, 5.25, 6\n",
    "bare.xyz": "Hall\n  1.5   -2\t3 \n\n# second\n4 5.25 6\n",
    "tabs.xyz": "1,5\t-2\t3\r4\t5,25\t6\r",
    "commas.xyz": "1,5 -2,0 3,0\n4,0 5,25 6,0\n",
    "semicolons.txt": "1,5;-2,0;3,0\n4,0;5,25;6,0\n",
    "cloudcompare.txt": "//X Y Z\n1.5 -2 3\n4 5.25 6\n",
    "savetxt.csv": "# x y z\n1.5e+00,-2,3\n4,5.25,6\n",
    "pandas.csv": "0,1,2,kind\n1.5,-2.0,3.0,a\n4.0,5.25,6.0,b\n",
    "pandas.txt": "\t0\t1\t2\n7\t1.5\t-2.0\t3.0\n3\t4.0\t5.25\t6.0\n",
    "pandas.xyz": " 0 1 2\n7 1.5 -2.0 3.0\n3 4.0 5.25 6.0\n",
    "counted.csv": "//X,Y,Z\n2,,\n1.5,-2,3\n4,5.25,6\n",
    "two_scans.pts": "1\n1.5 -2 3 -9\n1\n4 5.25 6 7\n",
    "bare.pts": "1.5 -2 3\n4 5.25 6\n",
    "utf16.txt": "x\ty\tz\r\n1.5\t-2\t3\r\n4\t5.25\t6\r\n".encode("utf-16"),
    "ansi.csv": "x;y;z;Höhe\n1,5;-2;3;1\n4;5,25;6;1\n".encode("cp1252"),
    "ouster.csv": "# frame: 3\n# TIME (ns), X1 (m), Y1 (m), Z1 (m)\n7,1.5,-2,3\n7,4,5.25,6\n",
    "units.txt": "# columns: t x (m) y (m) z (m)\n7 1.5 -2 3\n7 4 5.25 6\n",
    "paraview.csv": '"i","Points:0","Points:1","Points:2"\n7,1.5,-2,3\n7,4,5.25,6\n',
    "veloview.csv": "Points_m_XYZ:0,Points_m_XYZ:1,Points_m_XYZ:2\n1.5,-2,3\n4,5.25,6\n",
    "survey.csv": "Point,Northing,Easting,Elevation\n1,-2,1.5,3\n2,5.25,4,6\n",
    "prose.xyz": "# Exported from the scanner\n1.5 -2 3 9\n4 5.25 6 9\n",
    "first_named.xyz": "# x y z\n1.5 -2 3 9\n4 5.25 6 9\n",
    "windows_nans.xyz": "-1.#IND 1.#QNAN0 1.#INF\n1.5 -2 3\n-nan(ind) 1.#R 0\n4 5.25 6\n",
    "windows_nans.csv": "x;y;z\n1,5;-2;3\n1.#QNAN;0;0\n4;5,25;6\n",
    "windows_nans.pcd": PCD.format("ascii", 4) + "1.5 -2 3\n1 1 1.#QNAN\n-nan(ind) 0 0\n4 5.25 6",
    "windows_nans.ply": ASCII_PLY.replace("vertex 2", "vertex 3") + "1 1 -1.#IND00e+000 # gap\n",
    "open3d.xyzrgb": "1.5 -2 3 0.1 0.2 0.3\n4 5.25 6 0.4 0.5 0.6\n",
    "open3d.xyzn": "1.5 -2 3 0 0 1\n4 5.25 6 0 0 1\n",
    "ascii.ply": ASCII_PLY,
    "lists.ply": ASCII_PLY.replace(
        "property float y", "property list uchar int a\nproperty float y"
    )
    .replace("1.5 ", "1.5 0 ")
    .replace("4 ", "4 2 7 8 "),
    "faces_first.ply": PLY.format("binary_big_endian", 2)
    .replace("element", "element face 2\nproperty list ushort uint8 corners\nelement")
    .encode()
    + b"comment \xff end_header\nend_header\r\n\0\3abc\0\4abcd"
    + np.array(POINTS, ">f4").tobytes(),
    "first.pcd": "COLUMNS x y z\nPOINTS 2\nDATA ascii\n1.5 -2 3\n4 5.25 6\n",
    "uncounted.pcd": PCD.format("binary", 2).replace("1 1 1", "0 0 0").encode()
    + np.array(POINTS, "<f4").tobytes(),
    "uncounted_then_zeros.pcd": PCD.format("binary", 2).replace("1 1 1", "0 0 0").encode()
    + np.array(POINTS, "<f4").tobytes()
    + bytes(99),
    "windows.ply": "\ufeff"
    + ASCII_PLY.replace("1.0", "1.0\ncomment Größe").replace("\n", "\r\n\r\n"),
    "upper.ply": ASCII_PLY.replace("float x", "float X"),
    "big.ply": (PLY.format("binary_big_endian", 2) + "end_header\n").encode()
    + np.array(POINTS, ">f4").tobytes(),
    "mesh.ply": PLY.format("ascii", 2)
    + "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    + "1.5 -2 3\n4 5.25 6\n3 0 1 1\n",
    "packed.ply.gz": gzip.compress(ASCII_PLY.encode()),
    "ascii.pcd": "\ufeff# Größe\r\n"
    + PCD.format("ascii", 3)
    + "1.5\t-2  3 \r\n\r\nnan nan nan\n4 5.25 6",
    "binary.pcd": PCD.format("binary", 4).encode() + ORGANISED.tobytes() + bytes(99),
    "compressed.pcd": PCD.format("binary_compressed", 4).encode()
    + literal_lzf(ORGANISED.T.tobytes()),
}


@pytest.mark.parametrize("name", SAVED)
def test_points_as_people_save_them(file, name):
    assert read_points(file(name, SAVED[name])).xyz.tolist() == POINTS


def test_pcd_padding_colour_and_fields_of_several_values(file):
    header = "FIELDS x y z rgb bins _\nSIZE 4 4 4 4 1 1\nTYPE F F F F U U\nCOUNT 1 1 1 1 3 1\n"
    header += "WIDTH 2\nVIEWPOINT 1 2 3 1 0 0 0\nPOINTS 2\nDATA binary_compressed\n"
    colours = np.array([0xFFC08040, 0x00010203], "<u4")  # the first is a NaN as a float
    data = np.float32(POINTS).T.tobytes() + colours.tobytes() + bytes([1, 2, 3, 4, 5, 6, 0, 0])
    cloud = read_points(file("a.pcd", header.encode() + literal_lzf(data)))
    write_points(file("b.pcd"), cloud)
    back = require("pypcd4").PointCloud.from_path(file("b.pcd"))
    assert back.pc_data["rgb"].tobytes() == colours.tobytes()
    assert back.metadata.viewpoint[:3] == (1, 2, 3)
    write_points(file("b.csv"), cloud)
    assert file("b.csv").read_text().splitlines()[:2] == [
        "x,y,z,red,green,blue,bins__0000,bins__0001,bins__0002",
        "1.5,-2.0,3.0,192,128,64,1,2,3",
    ]
    assert back.metadata.count == (1, 1, 1, 1, 3)


def test_a_bool_spelt_as_a_word(file):
    text = PLY.format("ascii", 2) + "property bool kept\nend_header\n1 2 3 True\n4 5 6 False\n"
    assert read_points(file("a.ply", text)).fields["kept"].tolist() == [1, 0]


def test_plyfile_reads_what_is_written_and_the_reverse(file):
    plyfile, cloud = require("plyfile"), survey()
    write_points(file("a.ply"), cloud)
    vertices = plyfile.PlyData.read(file("a.ply"))["vertex"]
    assert_array_equal(vertices["gps_time"], cloud.fields["gps_time"])
    rows = np.zeros(2, [("normal", "i2", (2,)), *((axis, "f4") for axis in "xyz")])
    rows["normal"], rows["x"] = [[1, 2], [3, 4]], [5, 6]
    for text in False, True:
        plyfile.PlyData([plyfile.PlyElement.describe(rows, "vertex")], text).write(file("b.ply"))
        back = read_points(file("b.ply"))
        assert (back.fields["normal__0001"].tolist(), back.xyz[:, 0].tolist()) == ([2, 4], [5, 6])


@pytest.mark.parametrize(
    "rows",
    [
        "0 1 2\n3 4 5\n",
        "0 0.5 1.5 9\n0 1.5 2.5 9\n1 0.5 1.5 9\n",  # a grid
        "0 4 1.5 9\n1 4 2.5 9\n2 4 1.5 9\n",  # one row of a grid
        "".join(f"{i}.0 4.5 {i}.5 9\n" for i in range(9)),
        "7 2 5 0.5\n3 1 8 0.25\n",  # voxels
        "1 0.5 0.25\n2 1.5 0.75\n3 2.5 1.25\n",
    ],
)
def test_whole_numbers_that_are_coordinates(file, rows):
    path = file("a.xyz", rows)
    assert_array_equal(read_points(path).xyz, np.loadtxt(path)[:, :3])


@pytest.mark.parametrize(
    "cell", ["9007199254740993", "+1700000000123456789", "-" + "9" * 25 + ".0"]
)
@pytest.mark.parametrize("gap", ["", "nan"])
def test_long_identifiers_beside_a_gap(file, cell, gap):
    cloud = read_points(file("a.csv", f"x,y,z,id\n1,2,3,{cell}\n4,5,6,{gap}\n"))
    assert cloud.fields["id"][0] == cell


def lidar_rows(width, size, seed):
    """Shuffled points with an intensity, a ring, and then colours or normals."""
    rng = np.random.default_rng(seed)
    columns = [*rng.normal(0, 20, (2, size)), rng.normal(-1, 0.5, size), rng.random(size)]
    columns += [*rng.integers(0, 32 if width == 5 else 255, (12, size))]
    return np.stack(columns[:width], axis=1).astype("<f4")


@pytest.mark.parametrize("width", [3, 5, 6, 7, 8, 9])
def test_a_bin_of_another_width_is_noticed(file, width):
    rows = lidar_rows(width, 600, width)
    with pytest.raises(ValueError, match=f"look like points of {width} columns.*`columns="):
        read_points(file("a.bin", rows.tobytes()))
    assert len(read_points(file("a.bin"), columns=4)) == 150 * width


def test_a_bin_of_eight_columns_may_end_in_one_like_its_intensity(file):
    rows = lidar_rows(8, 600, 0)
    rows[:, 7] = rows[::-1, 3]
    with pytest.raises(ValueError, match="look like points of 8 columns"):
        read_points(file("a.bin", rows.tobytes()))


@pytest.mark.parametrize("names", ["N E H", "PZ PY PX", "lat, lon, alt", "range azimuth elevation"])
def test_a_comment_that_names_other_axes_is_not_passed_over(file, names):
    with pytest.raises(ValueError, match="Line 1 looks like one, with other names"):
        read_points(file("a.txt", f"# {names}\n1.5 -2 3\n"))


@pytest.mark.parametrize("comment", ["E N H", "PX PY PZ", "my point cloud", "range in metres"])
def test_other_comments_of_three_words_are(file, comment):
    assert read_points(file("a.txt", f"# {comment}\n1.5 -2 3\n")).xyz.tolist() == [[1.5, -2, 3]]


def test_a_bin_of_the_assumed_width_is_never_doubted(file):
    for size in range(1, 400, 7):
        for name, width in ("a.bin", 4), ("a.pcd.bin", 5):
            noise = np.random.default_rng(size).random((size, width), np.float32)
            for rows in lidar_rows(width, size, size), noise, np.sort(noise, axis=0):
                assert len(read_points(file(name, rows.tobytes()))) == size


def test_real_scans_show_their_width(file, data):
    for name, width in (
        ("kitti_000001", 4),
        ("nuscenes_lidar_top.pcd", 5),
        ("scannet_scene0000_00", 6),
    ):
        rows = np.fromfile(data / f"scans/{name}.bin", "<f4").reshape(-1, width)
        for part in rows[: len(rows) // 60 * 60], *np.split(rows[:14400], 40):
            for ending, assumed in ("bin", 4), ("pcd.bin", 5):
                path = file(f"a.{ending}", part.tobytes())
                if assumed == width:
                    assert len(read_points(path)) == len(part)
                else:
                    with pytest.raises(ValueError, match=f"points of {width} columns"):
                        read_points(path)


@pytest.mark.parametrize("ending", ["las", "laz"])
def test_las_cut_anywhere_is_noticed(file, ending):
    laspy, path = require("laspy"), file(f"a.{ending}")
    data = laspy.create(point_format=6, file_version="1.4")
    data.x = data.y = data.z = np.arange(3)
    data.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("survey", 7, record_data=b"zone 32")] * 2)
    data.write(path)
    write_points(path, read_points(path))
    assert len(laspy.read(path).evlrs) == 2
    whole = path.read_bytes()
    for size in range(1, len(whole), 3):
        with pytest.raises(ValueError, match="cut off"):
            read_points(file(path.name, whole[:size]))


FORKED = """
import os, signal, sys
from pointbox.io import read_points, write_points
cloud = read_points(sys.argv[1])
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
write_points(sys.argv[1], cloud)
assert len(read_points(sys.argv[1])) == len(cloud)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_laz_after_a_fork(file):
    write_points(file("a.laz"), survey(120_000))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", FORKED, file("a.laz")], env=environment, check=True)


def test_masked_points_are_left_out(file):
    points = np.ma.array(POINTS, mask=[[0, 1, 0], [0, 0, 0]])
    for cloud in points, Cloud(points):
        write_points(file("a.ply"), cloud)
        assert read_points(file("a.ply")).xyz.tolist() == POINTS[1:]


@pytest.mark.parametrize("rows", [0, "intensity", (slice(None), 0), None, [[0]]])
def test_a_wrong_index_says_what_is_taken(rows):
    with pytest.raises(TypeError, match=r"`cloud\[rows\]` takes a slice.*`cloud.xyz`"):
        Cloud(POINTS)[rows]
    with pytest.raises(IndexError):
        Cloud(POINTS)[[2]]


def test_other_text_columns_come_back_as_they_were(file):
    text = 'x,y,z,frame,Time,kind,ids\n1.0,2.0,3.0,007,1700000000123456789,"pole, bent","1,2"\n'
    write_points(file("b.csv"), read_points(file("a.csv", text)))
    assert file("b.csv").read_text() == text


def test_structured_arrays_keep_their_names(file):
    records = np.array([(7, 1, 2, 3)], [("id", ">i8"), ("X", "f4"), ("Y", "f4"), ("Z", "f4")])
    np.save(file("a.npy"), records)
    write_points(file("b.npy"), read_points(file("a.npy")))
    assert np.load(file("b.npy"))[["id", "x", "y", "z"]].tolist() == records.tolist()


@pytest.mark.parametrize("ending", ["bin", "npy", *NAMED[:7]])
def test_empty_and_cut_off_files(file, ending):
    path = file(f"a.{ending}")
    write_points(path, np.random.default_rng(0).random((200, 4), np.float32))
    whole = path.read_bytes()
    for size in 0 + (ending == "bin"), 3, 45, len(whole) // 2 + 1, len(whole) - 41:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=re.escape(str(path)) + ".*(is empty|cut off)"):
            read_points(path)


HUGE = 4_000_000_000
WRONG = {
    "odd.bin": (bytes(20), "--columns"),
    "ascii.ply": (PLY.format("ascii", HUGE) + "end_header\n1 2 3\n", "claims 4,000,000,000"),
    "faces.ply": (
        PLY.format("binary_little_endian", 0)
        + f"element face {HUGE}\nproperty list uchar int vertex_indices\nend_header\n",
        "claims 4,000,000,000",
    ),
    "flat.ply": (ASCII_PLY.replace("float z", "float w"), "no column z, only x, y, w"),
    "ascii.pcd": (PCD.format("ascii", HUGE) + "1 2 3\n", "claims 4,000,000,000"),
    "more.pcd": (PCD.format("ascii", 1) + "1 2 3\n4 5 6\n", "but it has 2"),
    "binary.pcd": (PCD.format("binary", HUGE) + "twelve bytes", "claims 4,000,000,000"),
    "wide.pcd": (PCD.format("binary", 1).replace("1 1 1", f"1 1 {HUGE}"), "values a point"),
    "packed.pcd": (
        PCD.format("binary_compressed", 10**8).encode() + struct.pack("<IIx", 1, 12 * 10**8),
        "claims 100,000,000",
    ),
    "totals.csv": ("id,x,y,z\n1,2,3,4\n2,2,3,5\nTotal,4,6,9\n", "line 4, with 'Total', looks like"),
    "short.csv": ("x,y,z\n1,2,3\n4,5", "line 3 has 2 values for 3 columns. Is the file cut off"),
    "blank.csv": ("x,y,z\n1,2,3\n4,5,", "line 3: z must be a finite number"),
    "word.xyz": ("1 two 3\n4 5 6\n", "line 1: y must be a finite number"),
    "names.csv": ("id,east,north,height\n1,2,3,4\n", "no header that names each of x, y, z"),
    "marks.csv": ("x;y;z\n1.234;2,5;3\n", "both '1.234' on line 2 and '2,5' on line 2"),
    "thousands.csv": ('x,y,z\n"1,234",2,3\n', "may mark decimals or thousands"),
    "grouped.csv": ("x;y;z\n1.234,5;2;3\n", "line 2: x must be .* no unit or thousands"),
    "formula.csv": ("#DIV/0!,2,3\n4,5,6\n", "line 1: x must be a finite number"),
    "lookup.csv": ("x,y,z\n#N/A,#N/A,#N/A\n", "line 2: x must be a finite number"),
    "transposed.xyz": (("1 " * 2000 + "\n") * 3, "Are they its rows"),
    "counted.pts": ("3\n1 2 3\n4 5 6\n", "counts 3 rows, and has 2"),
    "grid.asc": ("ncols 3\nnrows 2\n1 2 3\n4 5 6\n", "Esri grid"),
    "numbered.csv": ("0,1,2\n7,8,9\n", "a point or the header that pandas writes"),
    "pandas_ids.csv": (
        "0,1,2,3\n1.0,5.5,2.0,3.0\n2.0,4.5,5.0,6.0\n3.0,1.5,1.0,1.0\n",
        "like an ID",
    ),
    "ids.csv": ("104,1.5,2.5,3\n17,4.5,5.5,6\n", "looks like an ID"),
    "float_ids.xyz": ("".join(f"{i * i}.0 {i}.5 {i}.25 3.0\n" for i in range(5)), "like an ID"),
    "twice.xyz": ("".join(f"{min(i, 4)} {i}.5 {i}.25 3\n" for i in range(6)), "like an ID"),
    "stations.xyz": ("P1 1 2 3\nP2 4 5 6\n", "looks like an ID"),
    "savetxt.xyz": ("1e0 5 2 3\n2e0 4 5 6\n3e0 1 1 1\n", "looks like an ID"),
    "float64.bin": (np.random.default_rng(0).normal(size=(99, 4)).tobytes(), "float64"),
    "faces_cut.ply": (
        PLY.format("binary_little_endian", 0)
        + "element face 2\nproperty list uchar uchar corners\nend_header\n\3abc\3a",
        "cut off",
    ),
    "range.ply": (ASCII_PLY.replace("float y", "uchar y"), "'y' has a value that is no uint8"),
    "binary.csv": (bytes(range(256)), "not text"),
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong_points(file, name):
    content, cause = WRONG[name]
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read_points(file(name, content))


@pytest.mark.parametrize("ending", ["las", "laz"])
@pytest.mark.parametrize("offset", [100, 243, 247], ids=["records", "extended records", "points"])
def test_las_headers_that_claim_too_much(file, ending, offset):
    path = file(f"a.{ending}")
    write_points(path, survey())
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, offset, HUGE)
    path.write_bytes(content)
    with pytest.raises(ValueError, match="cut off"):
        read_points(path)


def test_npy_is_neither_believed_nor_unpickled(file):
    with file("huge.npy").open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (HUGE, 3)}
        np.lib.format.write_array_header_1_0(stream, header)
    np.save(file("pickle.npy"), np.array([{}], object))
    for name, cause in ("huge.npy", "cut off"), ("pickle.npy", "Python objects"):
        with pytest.raises(ValueError, match=cause):
            read_points(file(name))


@pytest.mark.parametrize(
    ("ending", "module", "extra"),
    [("las", "laspy", "io"), ("e57", "pye57", "e57"), ("feather", "pyarrow", "feather")],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, ending, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"`{extra}` extra"):
        write_points(tmp_path / f"a.{ending}", POINTS)


def test_errors_name_the_file_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError) as error:
        write_points(tmp_path / "missing" / "a.npy", POINTS)
    assert Path(error.value.filename).name == "a.npy"


XYZ = np.random.default_rng(0).uniform(-50, 50, (60, 3)).round(3)
ROWS = np.arange(60)
UNNAMED = {
    "measured twice": ([ROWS // 2], XYZ, ""),
    "a scan's number": ([ROWS // 20], XYZ, ""),
    "one scan": ([ROWS * 0], XYZ, ""),
    "rings": ([ROWS % 4], XYZ, ""),
    "row and column": ([ROWS // 6, ROWS % 6], XYZ, ""),
    "a clock": ([1.7e9 + ROWS / 8], XYZ, ""),
    "gaps before millimetres": ([3 * ROWS], (1000 * XYZ).round().astype(int), ""),
    "scans before millimetres": ([ROWS // 20], (1000 * XYZ).round().astype(int), ""),
    "shuffled before millimetres": ([ROWS * 7 % 60], (1000 * XYZ).round().astype(int), ""),
    "other names": ([ROWS / 8], XYZ, "# time a b c\n"),
    "other units": ([ROWS / 8], XYZ, "// Time (s), X (mm), Y (mm), Z (mm)\n"),
    "names of several words": ([ROWS / 8], XYZ, "GPS time Lat Lon Height\n"),
}


@pytest.mark.parametrize("case", UNNAMED)
def test_other_columns_before_the_coordinates_need_names(file, case):
    before, xyz, header = UNNAMED[case]
    rows = zip(*before, *xyz.T, strict=True)
    path = file("a.txt", header + "".join(" ".join(map(str, row)) + "\n" for row in rows))
    with pytest.raises(ValueError, match="--columns"):
        read_points(path)
    cloud = read_points(path, columns=[*"ab"[: len(before)], *"xyz"])
    assert_array_equal(cloud.xyz, xyz)
    assert_array_equal(cloud.fields["a"], before[0])


def test_sorted_voxels_and_millimetres_are_coordinates(file):
    rng = np.random.default_rng(0)
    for rows in np.unique(rng.integers(0, 9, (99, 4)), axis=0), rng.integers(-9999, 9999, (99, 4)):
        np.savetxt(file("a.xyz"), rows, "%d")
        assert_array_equal(read_points(file("a.xyz")).xyz, rows[:, :3])


def test_names_order_a_bin_and_an_array(file):
    names, rows = ["time", "x", "y", "z"], np.float32([[9, *point] for point in POINTS])
    write_points(file("a.bin"), rows, columns=names)
    assert file("a.bin").read_bytes() == rows.tobytes()
    np.save(file("a.npy"), rows)
    for name in "a.bin", "a.npy":
        assert read_points(file(name), columns=names).xyz.tolist() == POINTS


def test_an_empty_bin_has_no_points(file):
    assert read_points(file("a.bin", b"")).xyz.shape == (0, 3)


@pytest.mark.parametrize("last", [1.55e15, 1.55e18, -1])
def test_waymos_six_columns_get_the_right_advice(file, last):
    rows = lidar_rows(6, 600, 0)
    rows[:, 4:] = np.c_[rows[:, 3] ** 4, np.full(600, last)]
    with pytest.raises(ValueError, match="Pass --columns 6 "):
        read_points(file("a.bin", rows.tobytes()))


def test_open3ds_colours_are_from_0_to_1(file):
    colour = {name: np.uint8([255, 51]) for name in ("red", "green", "blue")}
    write_points(file("a.xyzrgb"), Cloud(POINTS, colour))
    assert np.loadtxt(file("a.xyzrgb"))[:, 3].tolist() == [1, 0.2]
    with pytest.raises(ValueError, match="stands for the columns x, y, z, nx"):
        write_points(file("a.xyzn"), Cloud(POINTS, colour))
