"""Carries a cloud's coordinate system between the formats that have one: LAS and E57."""

import copy
import re
from dataclasses import replace
from typing import Any

from ._files import library
from ._records import Cloud

_PROJECTION, _WKT_RECORD = "LASF_Projection", 2112
_TEXT = ("LASF_Spec", 3)  # a record for any description
_WKT = re.compile(r"\s*[A-Za-z_]+\s*[\[(]")
# GeoTIFF's keys for a projected, a geographic and a vertical system, and its codes from EPSG.
_PROJECTED, _GEOGRAPHIC, _VERTICAL, _EPSG = 3072, 2048, 4096, range(1024, 32767)


def crs_of(cloud: Cloud) -> str:
    """The coordinate system as WKT, as an EPSG code or as the file spells it. Or else ""."""
    if "las" not in cloud._headers:
        return str(cloud._headers.get("crs", ""))
    header = cloud._headers["las"]
    records = [r for r in (*header.vlrs, *(header.evlrs or ())) if r.user_id == _PROJECTION]
    for record in records:
        if record.record_id == _WKT_RECORD and (text := record.record_data_bytes().rstrip(b"\0")):
            return str(text.decode(errors="replace"))
    keys = {key.id: key.value_offset for r in records for key in getattr(r, "geo_keys", ())}
    ground, height = keys.get(_PROJECTED) or keys.get(_GEOGRAPHIC, 0), keys.get(_VERTICAL, 0)
    if ground in _EPSG:
        return f"EPSG:{ground}" + f"+{height}" * (height in _EPSG)
    names = (name for record in records for name in getattr(record, "strings", ()))
    return " ".join(filter(None, names))  # a system of the surveyor's own


def without_crs(cloud: Cloud) -> Cloud:
    """For points that have been moved out of their coordinate system."""
    headers = {key: header for key, header in cloud._headers.items() if key != "crs"}
    if "las" in headers:
        headers["las"] = header = copy.deepcopy(headers["las"])
        for records in filter(None, (header.vlrs, header.evlrs)):
            records[:] = [record for record in records if record.user_id != _PROJECTION]
    return replace(cloud, _headers=headers)


def add_to_las(header: Any, crs: str) -> None:
    """LAS 1.4 needs WKT. What names no known system is kept as a description."""
    laspy = library("laspy")
    if not _WKT.match(crs):
        pyproj = library("pyproj")
        try:
            system = pyproj.CRS(crs) if re.fullmatch(r"\s*\w+:\S+\s*|\+proj=.*", crs) else None
        except pyproj.exceptions.CRSError:
            system = None
        if system is None:
            header.vlrs.append(laspy.VLR(*_TEXT, "Coordinate system", crs.encode() + b"\0"))
            return
        crs = system.to_wkt("WKT1_GDAL") or system.to_wkt()
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(crs))
