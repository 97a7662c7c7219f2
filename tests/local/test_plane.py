import http.client
import socket
import ssl
import stat

import psutil
import pytest

from fleet.errors import UserError
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.errors import Forbidden
from fleet.kube.kinds import CONFIG_MAP
from fleet.local import ControlPlane, ports
from fleet.local.binaries import PROGRAMS
from support.audit import requests
from support.waiting import eventually


def config_map(namespace, name, **metadata):
    metadata |= {"namespace": namespace, "name": name}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


def listening(pid):
    return [c.laddr for c in psutil.Process(pid).net_connections() if c.status == psutil.CONN_LISTEN]


def status_for(port, path, tls):
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=30)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    finally:
        connection.close()


def test_servers_listen_on_loopback_only(plane):
    addresses = [address for pid in plane.pids for address in listening(pid)]
    assert [address.ip for address in addresses] == ["127.0.0.1"] * 3


def test_only_the_user_can_read_credentials_and_state(plane):
    for name in ("kubeconfig", "pki", "etcd", "logs"):
        assert stat.S_IMODE((plane.directory / name).stat().st_mode) & 0o077 == 0, name


def test_the_api_server_wants_credentials(plane):
    tls = ssl.create_default_context(cafile=plane.directory / "pki/ca.crt")
    assert status_for(plane.port, "/api/v1/secrets", tls) == 401


@pytest.mark.parametrize("identity", [None, "apiserver.pem"])
def test_etcd_admits_only_what_its_own_authority_signed(plane, identity):
    tls = ssl.create_default_context(cafile=plane.directory / "pki/etcd-ca.crt")
    if identity:
        tls.load_cert_chain(plane.directory / "pki" / identity)
    etcd = next(pid for pid in plane.pids if psutil.Process(pid).name() == "etcd")
    addresses = listening(etcd)
    for address in addresses:
        with pytest.raises((ssl.SSLError, ConnectionError)):
            status_for(address.port, "/version", tls)
    tls.load_cert_chain(plane.directory / "pki/etcd.pem")
    assert [status_for(address.port, "/version", tls) for address in addresses] == [200, 200]


async def test_another_user_has_no_rights_and_is_audited(plane, namespace):
    async with connect(Cluster(str(plane.kubeconfig_for("visitor")))) as client:
        with pytest.raises(Forbidden):
            await client.create(CONFIG_MAP, config_map(namespace, "a"))
    (seen,) = await eventually(
        lambda: [r for r in requests(plane) if r.namespace == namespace and r.user == "visitor"]
    )
    assert (seen.verb, seen.resource, seen.code, seen.is_write) == ("create", "configmaps", 403, True)


async def test_garbage_is_collected(client, namespace):
    owner = await client.create(CONFIG_MAP, config_map(namespace, "owner"))
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}
    await client.create(CONFIG_MAP, config_map(namespace, "owned", ownerReferences=[reference]))
    await client.delete(CONFIG_MAP, namespace, "owner")

    async def collected():
        return await client.find(CONFIG_MAP, namespace, "owned") is None

    await eventually(collected)


def test_a_folder_in_use_is_refused_and_left_as_it_is(plane):
    before = plane.kubeconfig.read_bytes()
    with pytest.raises(UserError, match="in use by another control plane"), ControlPlane(plane.directory):
        pass
    assert plane.kubeconfig.read_bytes() == before
    plane.check()


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="choose another --dir"), ControlPlane(tmp_path / "file"):
        pass


def test_a_server_that_cannot_start_is_quoted(tmp_path):
    for name in PROGRAMS:
        (tmp_path / name).write_text("#!/bin/sh\necho starting\necho the disk is full\nexit 3\n")
        (tmp_path / name).chmod(0o755)
    with (
        pytest.raises(UserError, match=r"etcd exited with status 3 \(the disk is full\): see .*etcd.log"),
        ControlPlane(tmp_path / "state", binaries=tmp_path),
    ):
        pass


async def test_it_starts_although_a_port_is_snatched_and_its_api_server_restarts(new_plane, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as thief:
        snatched = [[*ports.free_ports(2), thief.getsockname()[1]]]
        monkeypatch.setattr(
            "fleet.local.plane.free_ports",
            lambda count, preferred: snatched.pop() if snatched else ports.free_ports(count),
        )
        plane = new_plane(controller_manager=False)
    async with connect(plane.cluster) as client:
        created = await client.create(CONFIG_MAP, config_map("default", "kept"))
        first = plane.apiserver_pid
        plane.stop_apiserver()
        assert not psutil.pid_exists(first)
        plane.start_apiserver()
        assert await client.get(CONFIG_MAP, "default", "kept") == created


def test_a_taken_port_is_not_preferred():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert port not in ports.free_ports(3, preferred=port)
    assert ports.free_ports(3, preferred=port)[0] == port
