"""What LAS and E57 hold beside their points: a coordinate system, scales and colour."""

import struct

import numpy as np
import pytest
from backends import require
from numpy.testing import assert_allclose

from pointbox.io import Cloud, read_points, write_points

XYZ = np.array([[512_345.5, 5_412_345.25, 312.5], [512_346, 5_412_347, 313]])


def write_survey(path, version="1.2", layout=1, records=()):
    laspy = require("laspy")
    header = laspy.LasHeader(version=version, point_format=layout)
    header.offsets, header.scales = XYZ[0].round(), np.full(3, 0.25)
    header.add_crs(require("pyproj").CRS("EPSG:25832"))
    header.vlrs.extend(records)
    scan = laspy.LasData(header)
    scan.x, scan.y, scan.z = XYZ.T
    scan.write(path)
    return path


@pytest.mark.parametrize(("version", "layout"), [("1.2", 1), ("1.4", 6)])
def test_the_coordinate_system_goes_between_las_and_e57(file, version, layout):
    path = write_survey(file("a.las"), version, layout)
    for name in "b.e57", "c.e57", "d.laz":
        write_points(file(name), read_points(path)[::-1])
        path = file(name)
    with require("pye57").E57(str(file("c.e57"))) as scan:
        assert require("pyproj").CRS(scan.root["coordinateMetadata"].value()).to_epsg() == 25832
    header = require("laspy").read(path).header
    assert (header.parse_crs().to_epsg(), header.global_encoding.wkt) == (25832, True)


def test_added_columns_keep_the_system_and_the_scales(file):
    cloud = read_points(write_survey(file("a.las")))
    colour = dict.fromkeys(("red", "green", "blue"), np.uint8([255, 0]))
    write_points(file("b.las"), cloud.with_fields(colour, height=[1.5, 2.0]))
    back = require("laspy").read(file("b.las"))
    assert (back.header.parse_crs().to_epsg(), *back.header.scales) == (25832, 0.25, 0.25, 0.25)
    assert (back.height.tolist(), back.red.tolist()) == ([1.5, 2], [65535, 0])
    assert (back.point_format.id, "height" in cloud.fields) == (3, False)


@pytest.mark.parametrize("names", [("red", "green", "blue"), "RGB"])
@pytest.mark.parametrize(
    "channel", [np.uint8([255, 51]), [255, 51], [255.0, 51.0], [1, 0.2], [65535, 13107]]
)
def test_las_colour_has_16_bits(file, names, channel):
    write_points(file("a.las"), Cloud(XYZ, dict.fromkeys(names, channel)))
    assert require("laspy").read(file("a.las")).blue.tolist() == [65535, 13107]


def test_a_records_name_may_be_in_any_encoding(file):
    path = write_survey(file("a.las"), records=[require("laspy").VLR("Geometre", 7, "", b"abc")])
    path.write_bytes(path.read_bytes().replace(b"Geometre", "Géomètre".encode("latin-1")))
    write_points(path, read_points(path))
    assert_allclose(read_points(path).xyz, XYZ, rtol=0)
    assert require("laspy").read(path).vlrs.get_by_id("G?om?tre")[0].record_data == b"abc"


def test_laszip_without_chunks(file):
    """Its points are one chunk of today's, without the table and the table's place."""
    content = bytearray(write_survey(file("a.laz")).read_bytes())
    (start,) = struct.unpack_from("<I", content, 96)
    (table,) = struct.unpack_from("<q", content, start)
    content[content.index(b"laszip encoded") + 52] = 1
    old = bytes(content[:start] + content[start + 8 : table])
    assert_allclose(read_points(file("old.laz", old)).xyz, XYZ, rtol=0)
    with pytest.raises(ValueError, match="cut off"):
        read_points(file("old.laz", old[:-9]))
