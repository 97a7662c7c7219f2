"""Archives, folders and values are untrusted."""

import re
import tarfile

import pytest

from fleet.compositions.packages.api import PackageSpec
from fleet.compositions.packages.archives import MAX_FILES, unpack
from fleet.compositions.packages.contents import Form, locate, manifests_in
from fleet.compositions.packages.snapshot import compiled, synthesizer_spec
from fleet.compositions.packages.tools import MAX_BYTES, ToolError, run_tool
from fleet.compositions.packages.values import keys_of, misspelt, values_for
from fleet.compositions.runners.environment import base_environment
from fleet.compositions.runners.interface import RunnerOptions
from fleet.engine.redaction import Redactor
from fleet.errors import UserError
from fleet.kube.schema import parse_strictly
from support.packages import write_files
from support.tenant import config_map, ref


def entry(name, kind=tarfile.REGTYPE, target="", size=0):
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.size = kind, target, size
    return member


def link(name, target):
    return entry(name, tarfile.SYMTYPE, target)


def unpacked(folder, members):
    (folder / "archive").write_bytes(b"".join(member.tobuf() for member in members) + bytes(1024))
    unpack(folder / "archive", folder / "root")
    return folder / "root"


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([entry("../out")], "leads out"),
        ([entry("/out")], "leads out"),
        ([link("a", "/etc")], "leads out"),
        ([link("a", "."), link("b", "a/..")], "leads out"),
        ([link("a", ".."), link("a/out", "x")], "leads out"),
        ([link("a", ".."), entry("a/out")], "cannot be unpacked"),
        ([entry("a", tarfile.LNKTYPE, "/etc/passwd")], "neither a file"),
        ([entry("a", tarfile.FIFOTYPE)], "neither a file"),
        ([entry("a", size=MAX_BYTES + 1)], "100 MiB"),
        ([entry("a", size=5000)], "damaged"),
        ([entry("a", tarfile.DIRTYPE)] * (MAX_FILES + 1), "20,000 files"),
    ],
)
def test_an_archive_writes_nothing_out_of_its_root(tmp_path, members, cause):
    with pytest.raises(UserError, match=cause):
        unpacked(tmp_path, members)
    assert {path.name for path in tmp_path.iterdir()} == {"archive", "root"}


def test_a_link_inside_the_root_is_kept(tmp_path):
    assert (unpacked(tmp_path, [link("a/b", "../c"), entry("./c")]) / "a/b").is_file()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"resources": ["https://example.invalid/a.yaml"]}, "names a URL"),
        ({"Bases": ["github.com/a/b?ref=c"]}, "names a URL"),
        ({"components": ["git@example.invalid:a"]}, "names a URL"),
        ({"patches": [{"path": "http://example.invalid"}]}, "names a URL"),
        ({"configMapGenerator": [{"files": ["a=http://example.invalid"]}]}, "names a URL"),
        ({"resources": ["../../elsewhere"]}, "leads out"),
        ({"resources": ["/etc"]}, "leads out"),
    ],
)
def test_a_kustomization_reaches_nothing_beyond_its_source(tmp_path, fields, cause):
    harmless = {"resources": ["../base"], "configMapGenerator": [{"literals": ["url=https://example.com"]}]}
    write_files(tmp_path, {"site/kustomization.yaml": harmless, "base/kustomization.yaml": {}})
    assert locate(tmp_path, "site")[0] is Form.KUSTOMIZATION
    write_files(tmp_path, {"base/kustomization.yaml": fields})
    with pytest.raises(UserError, match=cause):
        locate(tmp_path, "site")


def test_a_folder_is_every_visible_manifest_as_people_save_them(tmp_path):
    saved = "\ufeff---\r\n---\r\napiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: a}\r\n"
    write_files(
        tmp_path, {"a.YML": saved, "b/c.json": config_map("c"), ".github/ci.yaml": "on: push", "d.md": ""}
    )
    assert [obj["metadata"]["name"] for obj in manifests_in(locate(tmp_path, "/")[1])] == ["a", "c"]
    write_files(tmp_path, {"b/values.yaml": "a: 1"})
    with pytest.raises(UserError, match=r"^b/values\.yaml: document 1 has no apiVersion"):
        manifests_in(tmp_path)


async def test_a_tool_has_limits_on_memory_and_on_what_it_writes(tmp_path):
    env = base_environment(RunnerOptions())
    for program in ("bytearray(2**31)", f"open({str(tmp_path / 'a')!r}, 'wb').truncate({MAX_BYTES + 1})"):
        with pytest.raises(ToolError):
            await run_tool(["python3", "-c", program], env)


def values(text, allowed=(), own=None, name="mine", **env):
    refs = [ref("given", name="shared", namespace="platform")]
    spec = {
        "source": {"git": {}},
        "refs": refs,
        "valuesFrom": ["given"],
        "allowedValues": allowed,
        "values": own or {},
    }
    package = compiled(synthesizer_spec(parse_strictly(spec, PackageSpec), None).command)
    given = config_map(name, {"values.yaml": text}, namespace="platform")
    return values_for(package, {"composition": {}, "env": env, "inputs": {"given": given}})


def test_a_tenant_sets_the_paths_that_are_allowed_and_the_packages_own_input_any():
    text = "\ufeffa: &same {b: 1}\r\nc: {d.e: *same}\r\n---\r\n---\r\nc: {}\r\n"
    assert values(text, ["a", r"c.d\.e"], {"a": {"own": "{{ .Release.Name }}"}}) == {
        "a": {"own": "{{ .Release.Name }}", "b": 1},
        "c": {"d.e": {"b": 1}},
    }
    assert values("image: '{{ a }}'", name="shared") == {"image": "{{ a }}"}
    assert values("", own={"a": "{{ b }}-${env.A}"}, A="{c}") == {"a": "{{ b }}-{c}"}
    assert values('a: "x\\n-----BEGIN CERTIFICATE-----\\nQ\\n-----END CERTIFICATE-----\\n"', ["*"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"text": "image: {tag: a}"}, "the input given: image.tag is not among"),
        ({"text": "ingress: null", "allowed": ["ingress.host"]}, "ingress is not among"),
        ({"text": "ingress: {hostname: a}", "allowed": ["ingress.host"]}, "ingress.hostname is not among"),
        ({"text": "ingress.host: a", "allowed": ["ingress.host"]}, "is not among"),
        ({"text": "a: [{b: 'x {{ lookup }}'}]", "allowed": ["*"]}, "a has {{"),
        ({"text": "a: {'{{ b }}': 1}", "allowed": ["a"]}, "has {{"),
        ({"text": 'a: "1\\n---\\nkind: ClusterRole"', "allowed": ["a"]}, "a line that starts with ---"),
        ({"text": "", "own": {"a": "${env.A}"}, "A": "{{ b }}"}, "spec.values.a has {{"),
        ({"text": "", "own": {"a": "${env.A}${env.A} b }}"}, "A": "{"}, "has {{"),
        ({"text": "", "own": {"a": "{${env.A}"}, "A": "{ b }}"}, "has {{"),
        ({"text": "", "own": {"a": "${{env.A: 1}}"}, "A": "{{ b }}"}, "has {{"),
    ],
)
def test_a_tenant_cannot_set_more_or_make_the_chart_run_its_text(arguments, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        values(**arguments)


def test_a_value_that_nearly_is_one_of_the_charts_is_told():
    given = {"replicaCont": 1, "image": {"pullpolicy": "a", "digest": "b"}, "podLabels": {"any": "c"}}
    defaults = {"replicaCount": 1, "image": {"pullPolicy": ""}, "podLabels": {}}
    assert list(misspelt(keys_of(given), defaults)) == [
        "the chart's values.yaml has no replicaCont; is it replicaCount?",
        "the chart's values.yaml has no image.pullpolicy; is it pullPolicy?",
    ]


def test_a_short_password_in_a_secret_values_file_is_hidden_by_itself():
    redactor = Redactor([b"auth:\n  password: 'hunter22'\n  enabled: true\n"])
    assert redactor.blank("hunter22 is not true") == "[redacted] is not true"
