"""Packages from real servers."""

import json
from pathlib import Path

import pytest

from fleet.compositions.api import FORCE
from fleet.compositions.options import Options
from fleet.compositions.packages.api import PackageSpec
from fleet.compositions.packages.snapshot import Snapshot
from fleet.compositions.packages.sources.cache import SourceCache
from fleet.compositions.rollouts import commands
from fleet.compositions.runners.interface import RunnerOptions
from fleet.engine.ratelimiter import Backoff
from fleet.errors import UserError
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, SECRET
from fleet.kube.schema import parse_strictly
from support.health import HEALTH
from support.packages import chart_files
from support.resources import custom, secret
from support.sources import LOGIN, ChartRepository, GitRepository, Registry, certificate
from support.tenant import config_map
from support.waiting import eventually


def chart(version, health="'Healthy'"):
    data = {"version": "{{ .Chart.Version }}", "text": "{{ .Values.text }}"}
    return chart_files(
        {"a": config_map("{{ .Release.Name }}", data, {HEALTH: health})}, version, {"text": "own"}
    )


@pytest.fixture
def login(tenant):
    """Stores the source's Secret, and returns its name."""

    async def login(entries=LOGIN):
        await apply_all(tenant.client, [custom(NAMESPACE, "fleet-system")])
        obj = secret(tenant.namespace, stringData=entries)
        obj["metadata"]["namespace"] = "fleet-system"
        if await tenant.client.find(SECRET, "fleet-system", tenant.namespace):
            await tenant.client.delete(SECRET, "fleet-system", tenant.namespace)
        await tenant.client.create(SECRET, obj)
        return tenant.namespace

    return login


@pytest.fixture
def visit(tenant, packages, tmp_path_factory):
    """Resolves a source, and fetches the revision again as another machine would."""

    def cache():
        folder = str(tmp_path_factory.mktemp("cache") / "sources")
        return SourceCache(tenant.client, Options(runners=RunnerOptions(), source_cache=folder))

    async def visit(meanwhile=lambda: None, **source):
        spec = parse_strictly({"source": source}, PackageSpec)
        revision = await cache().resolve(spec)
        meanwhile()
        return revision, (await cache().locate(Snapshot(1, spec, revision)))[1]

    return visit


async def test_a_push_goes_out_in_waves_and_a_bad_one_halts_and_stays_undone(
    tenant, packages, login, tmp_path
):
    def in_folder(files):
        return {f"charts/app/{name}": content for name, content in files.items()}

    async def versions():
        return sorted([(await tenant.get(name))["data"]["version"] for name in "abc"])

    async def spread(version):
        for name in "abc":
            await tenant.shows(name, {"version": version, "text": "own"})
        await packages.rollout("Complete")

    repository = GitRepository(tmp_path)
    first = repository.push(in_folder(chart("1.0.0")))
    async with repository.over_http().running() as server, packages.shard():
        source = {
            "url": f"{server.url}/site",
            "path": "charts/app",
            "secret": await login(),
            "interval": "1s",
        }
        await packages.publish({"source": {"git": source}})
        for name in "abc":
            await tenant.composition(name, "app")
        await packages.reaches(revision=f"HEAD@{first[:12]}")
        await spread("1.0.0")
        repository.push(in_folder(chart("2.0.0", "'Degraded'")))
        await eventually(lambda: _halted(packages))
        assert await versions() == ["1.0.0", "1.0.0", "2.0.0"]
        await commands.undo(tenant.client, "fleet-system", packages.name)
        await spread("1.0.0")
        server.fault = "down"
        await packages.reaches("SourceFailed", "503")
        server.fault = None
        await packages.reaches("Undone", revision=f"HEAD@{first[:12]}")
        repository.push(in_folder(chart("3.0.0")))
        await spread("3.0.0")


async def _halted(packages):
    return (await commands.look_up(packages.client, "fleet-system", packages.name)).rollout.halt


async def test_while_the_source_is_down_or_slow_the_cache_serves_and_nothing_is_lost(
    tenant, packages, login, tmp_path, caplog
):
    tenant.timing.source_retry = Backoff(0.1, 0.1)
    repository, (authority, *tls) = ChartRepository(tmp_path), certificate(tmp_path)
    repository.push(chart("1.0.0"))
    repository.push(chart("2.0.0"))
    async with repository.running(tls):
        name = await login(LOGIN | {"ca.crt": Path(authority).read_text()})
        source = {
            "helm": {
                "repository": repository.url,
                "chart": "app",
                "version": "1.x",
                "secret": name,
                "interval": "1s",
            }
        }
        async with packages.shard():
            await packages.publish({"source": source})
            await tenant.composition("app")
            await tenant.shows("app", {"version": "1.0.0", "text": "own"})
            repository.push(chart("1.1.0"))
            await tenant.shows("app", {"version": "1.1.0", "text": "own"})
            repository.fault = "down"
            await packages.reaches("SourceFailed", "503", revision="1.1.0")
            await packages.publish({"source": source, "values": {"text": "edited"}})
            await tenant.composition("new", "app")
            for each in ("app", "new"):
                await tenant.shows(each, {"version": "1.1.0", "text": "edited"})
        repository.fault, tenant.timing.fetch = "slow", 0.5
        async with packages.shard(source_cache=str(tmp_path / "another machine")):
            await packages.reaches("SourceFailed", "took longer than 500ms")
            uuid = (await tenant.reaches("app"))["status"]["currentSynthesis"]["uuid"]
            await tenant.composition("app", annotations={FORCE: uuid})
            await tenant.reaches("app", "SynthesisBackoff", "cannot fetch 1.1.0")
            await tenant.delete("app", CONFIG_MAP)
            await tenant.shows("app", {"version": "1.1.0", "text": "edited"})
            repository.fault, tenant.timing.fetch = None, 60
            await tenant.reaches("app")
            await login(LOGIN | {"password": "wrong-but-secret", "ca.crt": Path(authority).read_text()})
            status = await packages.reaches("SourceFailed", "401")
    assert "wrong-but" not in json.dumps(status) + caplog.text


async def test_a_chart_repository_that_lies_about_a_digest_is_refused(visit, tmp_path):
    repository = ChartRepository(tmp_path, accepted=())
    other = Path(repository.push(chart("1.0.0", "'other'"))).read_bytes()
    archive = Path(repository.push(chart("1.0.0")))
    async with repository.running():
        source = {"repository": repository.url, "chart": "app"}
        with pytest.raises(UserError, match="no longer has the digest that was pinned"):
            await visit(lambda: archive.write_bytes(other), helm=source)
        with pytest.raises(UserError, match="digest that the repository's index gives"):
            await visit(helm=source)
        with pytest.raises(UserError, match=r"not found|no chart"):
            await visit(helm=source | {"version": "9.x"})


async def test_git_by_branch_tag_and_commit_with_a_token_and_an_authority(visit, login, tmp_path):
    repository, (authority, *tls) = GitRepository(tmp_path), certificate(tmp_path)
    first = repository.push(
        {"a.yaml": config_map("first"), ".gitattributes": "a.yaml export-ignore", "docs/a.md": ""}
    )
    repository.git("tag", "--annotate", "--message=one", "v1")
    second = repository.push({"a.yaml": config_map("second")})
    async with repository.over_http(["Bearer the-token"]).running(tls) as server:
        source = {"url": f"{server.url}/site", "secret": await login({"bearerToken": "the-token\n"})}
        with pytest.raises(UserError, match="certificate"):
            await visit(git=source)
        await login({"bearerToken": "the-token\n", "ca.crt": Path(authority).read_text()})
        for ref, commit, name in (
            ("main", second, "second"),
            ("v1", first, "first"),
            (first, first, "first"),
        ):
            revision, folder = await visit(git=source | {"ref": ref})
            assert revision.digest == commit and name in (folder / "a.yaml").read_text()
        for change, cause in (
            ({"ref": first[:8]}, "no branch or tag"),
            ({"path": "absent"}, "has no folder 'absent'"),
            ({"path": "docs"}, "has no chart, kustomization, YAML or JSON file"),
            ({"path": "../.."}, "leads out of the source"),
            ({"url": f"file://{repository.folder}"}, "must begin with"),
            ({"url": "--upload-pack=touch x"}, "must begin with"),
            ({"url": server.url.replace("//", "//a:b@")}, "holds credentials"),
            ({"secret": "absent"}, "fleet-system/absent does not exist"),
        ):
            with pytest.raises(UserError, match=cause):
                await visit(git=source | change)


async def test_git_over_ssh_knows_its_host(visit, login, tmp_path):
    repository = GitRepository(tmp_path)
    commit = repository.push({"a.yaml": config_map("a")})
    async with repository.over_ssh() as (url, entries):
        source = {"url": url, "secret": await login(entries)}
        revision, folder = await visit(lambda: repository.push({}), git=source)
        assert revision.digest == commit and (folder / "a.yaml").exists()
        stranger = entries["known_hosts"].split()[0] + " " + (tmp_path / "client.pub").read_text()
        await login(entries | {"known_hosts": stranger})
        with pytest.raises(UserError, match="Host key verification failed"):
            await visit(git=source)


async def test_a_registry_serves_charts_and_artifacts_by_digest(tenant, packages, visit, login, tmp_path):
    async with Registry(tmp_path).running() as registry:
        trust = {"ca.crt": Path(registry.authority).read_text()}
        name = await login(trust | {".dockerconfigjson": registry.docker_config()})
        registry.push_chart(chart("1.0.0"))
        charts = {
            "repository": f"oci://{registry.host}/charts",
            "chart": "app",
            "version": "1.x",
            "secret": name,
        }
        revision, _ = await visit(lambda: registry.push_chart(chart("1.0.0", "'moved'")), helm=charts)
        assert revision.name == "1.0.0"

        site = {"base/a.yaml": config_map("page"), "base/kustomization.yaml": {"resources": ["a.yaml"]}}
        site["live/kustomization.yaml"] = {"resources": ["../base"], "namePrefix": "live-"}
        layer = await registry.push_artifact("stable", site)
        artifact = {"url": f"oci://{registry.host}/site", "ref": "stable", "path": "live", "secret": name}
        async with packages.shard():
            await packages.publish({"source": {"oci": artifact}})
            await tenant.composition("app")
            await tenant.shows("live-page", {"key": "value"})
            layer = await registry.push_artifact(
                "stable", site | {"base/a.yaml": config_map("page", {"key": "new"})}
            )
            await packages.publish({"source": {"oci": artifact}}, refresh="now")
            await tenant.shows("live-page", {"key": "new"})

        await login(trust | LOGIN)
        async with registry.behind_tokens().running() as front:
            await visit(oci=artifact | {"url": front.url.replace("http", "oci") + "/site", "insecure": True})
        layer.write_bytes(layer.read_bytes()[::-1])
        with pytest.raises(UserError, match="does not have the digest"):
            await visit(oci=artifact)
        await login(trust)
        for source in ({"oci": artifact}, {"helm": charts}):
            with pytest.raises(UserError, match=r"401|credential"):
                await visit(**source)
