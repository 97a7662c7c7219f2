import pytest

from fleet.cli.tenant_file import Tenants, read_tenants
from fleet.errors import UserError
from fleet.kube.documents import MAX_BYTES

CSV = "tenant,weight,shard\ncafé,1200.5,0\nb,3,\n"
JSON = '[\n{"tenant": "café", "weight": 1200.5, "shard": 0},\n{"tenant": "b", "weight": 3}\n]'


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "tenants"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tenants(str(path))

    return read


@pytest.mark.parametrize(
    "content",
    [
        *(text.encode(codec) for text in (CSV, JSON) for codec in ("utf-8-sig", "utf-16", "utf-16-be")),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace(",", "\t"),
        CSV.replace("1200.5", '"1200,50"'),
        "weight|tenant|shard\n1200.5|café|0\n3|b\n",
        "shard;weight;tenant\n0;1200,5;café\n;3;b\n",
        CSV + "Total,1203.5,",
        CSV + "tenant,weight,shard\n# the end\n",
        "sep=;\nTenant;Weight;Shard\ncafé;1200,5;0\n;;\nb;3;\n",
        'May\n\n,SHARD , note, tenant, weight,\n,0.0,"two\nlines", café, 1.2005e3,\n\n,NULL,, b, 3,\n',
        f'{{"about": {{"note": "}}"}}, "tenants": {JSON}}}',
        '{"Tenant": "café", "Weight": "1200.5", "Shard": "0"}\n{"tenant": "b", "weight": 3, "shard": null}\n',
    ],
)
def test_files_as_people_save_them_read_alike(read, content):
    assert read(content) == Tenants(["café", "b"], [1200.5, 3], [0, None])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "\nb,4", "line 5: duplicate tenant 'b', first on line 3"),
        (CSV + "c,-1", "line 4: weight '-1' of 'c' is negative"),
        (CSV + "c,nan", "line 4: .* is not a number"),
        (CSV + "c", "line 4: .* is missing"),
        (CSV + "c,1e999", "line 4: .* is above"),
        (CSV + 'c,"1,200.5"', "line 4: .* grouped digits"),
        (CSV.encode("cp1252"), "line 2, column 4: .* save the file as UTF-8"),
        (CSV + "c,1,5,0", "line 4: more values than columns"),
        (CSV + "c,1,-1", "line 4: shard '-1' is not an index"),
        (CSV + "c,1,65536", "line 4: shard '65536' is not an index"),
        (CSV + ",1", "line 4: the tenant has no name"),
        (CSV + 'c,1,"\n', "line 4: a quotation mark is never closed"),
        (CSV + "\x1b[2J,x", r"of '\\x1b\[2J'"),
        ('tenant,weight,note\na,1,"two\nlines"\nc,x', "line 4"),
        ('tenant,weight\n"a,1\nb",2', "line 2: .* spans lines"),
        ('tenant,weight\na,"1,234"', "line 2: .* write 1234 or 1.2340"),
        ("tenant;weight\na;1.234", "line 2: .* ambiguous"),
        ("tenant,weight,Weight\n", "line 1: weight is given twice"),
        ("a,1\n", "expected JSON, or a CSV header"),
        ("", "expected JSON, or a CSV header"),
        (b"PK\x03\x04\x14\0\0\0", "expected JSON, or a CSV header"),
        (JSON.replace('"b"', '"café"'), "entry 2: duplicate tenant 'café', first on entry 1"),
        (JSON.replace("3", "-3"), "entry 2: .* is negative"),
        (JSON.replace("3", "NaN"), "entry 2: .* is not a number"),
        (JSON.replace("3", "true"), "entry 2: the weight is neither"),
        (JSON.replace("3", '3, "Weight": 4'), "entry 2: weight is given twice"),
        (JSON.replace('"b"', r'"\ud800"'), "line 3, .* invalid Unicode"),
        (JSON[:-4], "line 4, column 1: did not find expected"),
        ('{"a": 1}', "expected an object with the keys"),
        ("[1]", "entry 1: expected an object"),
        pytest.param("[" * 100_000, "nest(ing depth|ed more than)", id="deep"),
        pytest.param(CSV + "c" * 200_000, "line 4: not CSV", id="long"),
    ],
)
def test_a_mistake_is_refused_with_its_line(read, content, message):
    with pytest.raises(UserError, match=message) as refusal:
        read(content)
    assert str(refusal.value).isprintable()


def test_a_tenant_may_be_called_total(read):
    assert read(CSV + "total,7").names == ["café", "b", "total"]


def test_a_file_that_is_missing_or_too_large_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"cannot read .*absent: No such file"):
        read_tenants(str(tmp_path / "absent"))
    with (tmp_path / "large").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UserError, match="larger than"):
        read_tenants(file.name)
