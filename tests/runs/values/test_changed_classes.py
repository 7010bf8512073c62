"""The code changes while a run is parked. A stored value fits the new class, or fails clearly."""

import sys
from types import ModuleType

import pytest

from holdshort.runs.values import Unrestorable, decode, encode, plain

IMPORTS = """
from dataclasses import dataclass, field
from enum import Enum, Flag
from typing import NamedTuple
from pydantic import BaseModel, Field, PrivateAttr
import pydantic
"""
RECORDS = [
    "@dataclass\nclass Order:",
    "@dataclass(slots=True, frozen=True)\nclass Order:",
    "@pydantic.dataclasses.dataclass\nclass Order:",
    "class Order(BaseModel):",
    "class Order(NamedTuple):",
]


@pytest.fixture
def deploy(monkeypatch):
    def deploy(source):
        shop = ModuleType("shop")
        monkeypatch.setitem(sys.modules, "shop", shop)
        exec(IMPORTS + source, vars(shop))
        return shop

    return deploy


@pytest.mark.parametrize("header", RECORDS)
def test_a_new_field_takes_its_default(deploy, header):
    stored = encode(deploy(f"{header} item: str").Order(item="tea"))
    shop = deploy(f"{header} item: str; count: int = 1")
    assert decode(stored) == shop.Order(item="tea", count=1)


@pytest.mark.parametrize(
    ("header", "added"),
    [
        (RECORDS[0], "notes: list = field(default_factory=list)"),
        (RECORDS[2], "notes: list = Field(default_factory=list)"),
        (RECORDS[3], "notes: list = Field(default_factory=list)"),
        (RECORDS[3], "_notes: list = PrivateAttr(default_factory=list); _tries: int = 0"),
    ],
)
def test_a_new_default_may_come_from_a_factory(deploy, header, added):
    stored = encode(deploy(f"{header} item: str").Order(item="tea"))
    shop = deploy(f"{header} item: str; {added}")
    assert decode(stored) == shop.Order(item="tea")


def test_an_extra_that_became_a_field_keeps_its_value(deploy):
    stored = encode(deploy("class Order(BaseModel, extra='allow'): pass").Order(item="tea"))
    shop = deploy("class Order(BaseModel): item: str")
    assert decode(stored) == shop.Order(item="tea")


@pytest.mark.parametrize("header", RECORDS)
@pytest.mark.parametrize(
    ("fields", "cause"),
    [("item: str; count: int", "new field 'count' with no default"), ("name: str", "no longer has the field 'item'")],
)
def test_a_class_that_no_longer_fits_is_a_clear_failure(deploy, header, fields, cause):
    stored = encode(deploy(f"{header} item: str").Order(item="tea"))
    deploy(f"{header} {fields}")
    with pytest.raises(Unrestorable, match=f"A stored shop.Order cannot be restored: .*{cause}.*retry from"):
        decode([stored])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "no longer exists"),
        ("def Order(): pass", "no longer a dataclass"),
        ("class Order(BaseModel): item: str", "no longer a dataclass"),
        ("@dataclass\nclass Order: item: str; n: int = field(default_factory=lambda: 1 / 0)", "ZeroDivision"),
    ],
)
def test_a_class_that_is_gone_or_broken_is_a_clear_failure(deploy, source, cause):
    stored = encode(deploy("@dataclass\nclass Order: item: str").Order("tea"))
    deploy(source)
    with pytest.raises(Unrestorable, match=cause):
        decode(stored)


def test_a_removed_member_is_not_replaced_by_a_fallback(deploy):
    stored = encode(deploy("class Size(Enum): S = 's'; XL = 'xl'").Size.XL)
    deploy("class Size(Enum): S = 's'; _missing_ = classmethod(lambda cls, value: cls.S)")
    with pytest.raises(Unrestorable, match="no member with the value 'xl'"):
        decode(stored)


def test_a_removed_flag_is_a_clear_failure(deploy):
    stored = encode(deploy("class Right(Flag): READ = 1; WRITE = 2").Right(3))
    deploy("class Right(Flag): READ = 1")
    with pytest.raises(Unrestorable, match=r"shop\.Right"):
        decode(stored)


def test_restoring_imports_nothing_and_pages_need_no_class(deploy, tmp_path, monkeypatch):
    source = "@dataclass\nclass Order: item: str"
    stored = encode(deploy(source).Order("tea"))
    (tmp_path / "shop.py").write_text(IMPORTS + source)
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["shop"]
    with pytest.raises(Unrestorable, match="the module shop is not imported"):
        decode(stored)
    assert plain(stored) == {"item": "tea"}


def test_a_class_from_a_function_that_has_not_run_is_a_clear_failure(deploy):
    deploy("")
    with pytest.raises(Unrestorable, match="Define it at the top of its module"):
        decode({"$": "dataclass", "type": "shop:fetch.<locals>.Order", "v": {}})


def test_a_value_from_a_newer_version_asks_for_an_upgrade():
    with pytest.raises(Unrestorable, match="Upgrade Holdshort"):
        decode({"$": "quaternion", "v": [1, 0, 0, 0]})
