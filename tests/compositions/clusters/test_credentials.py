import base64
import json

import pytest
import yaml

from fleet.compositions.clusters.credentials import profile_in
from fleet.errors import UserError
from support.clusters import secret

HIDDEN = "s3cr3t"
PLUGIN = {"command": "aws", "apiVersion": "client.authentication.k8s.io/v1"}


def kubeconfig(server=None, user=None, **fields):
    config = {
        "clusters": [{"name": HIDDEN, "cluster": {"server": f"https://{HIDDEN}.test"} | (server or {})}],
        "users": [{"name": HIDDEN, "user": {"token": HIDDEN} if user is None else user}],
        "contexts": [{"name": HIDDEN, "context": {"cluster": HIDDEN, "user": HIDDEN}}],
    }
    return {"value": yaml.safe_dump(config | fields).encode()}


def argo(server=f"https://{HIDDEN}.test", **config):
    return {"server": server.encode(), "config": json.dumps(config).encode()}


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (kubeconfig({"certificate-authority": f"/{HIDDEN}"}), "certificate-authority names a file"),
        (kubeconfig(user={"client-certificate": HIDDEN}), "client-certificate names a file"),
        (kubeconfig(user={"client-key": HIDDEN}), "client-key names a file"),
        (kubeconfig(user={"tokenFile": HIDDEN}), "tokenFile names a file"),
        (kubeconfig({"insecure-skip-tls-verify": True}), "without TLS checks"),
        (kubeconfig({"server": f"http://{HIDDEN}.test"}), "without TLS checks"),
        (kubeconfig(user={"auth-provider": {"name": "oidc"}}), "auth-provider"),
        (kubeconfig(user={"exec": PLUGIN | {"command": f"/{HIDDEN}/aws"}}), "--allow-credential-plugin"),
        (kubeconfig(user={"token": "t", "exec": PLUGIN | {"command": HIDDEN}}), "--allow-credential-plugin"),
        (
            kubeconfig(user={"exec": PLUGIN | {"env": [{"name": "PATH", "value": HIDDEN}]}}),
            "what code is run",
        ),
        (kubeconfig(user={"exec": PLUGIN | {"env": [{"name": "LD_PRELOAD"}]}}), "what code is run"),
        (kubeconfig(user={}), "no token"),
        (kubeconfig(**{"current-context": f"{HIDDEN}-other"}), "no kubeconfig with a current context"),
        ({"value": f"{{{HIDDEN}".encode()}, "the kubeconfig"),
        ({"value": b""}, "no kubeconfig"),
        ({"token": HIDDEN.encode()}, "no key value, value.yaml or kubeconfig"),
        (argo(bearerToken=HIDDEN, tlsClientConfig={"insecure": True}), "without TLS checks"),
        (argo(execProviderConfig={"command": HIDDEN}), "--allow-credential-plugin"),
        (argo(execProviderConfig={"command": "aws", "env": {"PYTHONPATH": HIDDEN}}), "what code is run"),
        (argo("https://kubernetes.default.svc"), "no token"),
        (argo(bearerToken=[HIDDEN]), "not as Argo CD writes them"),
    ],
)
def test_a_refusal_names_its_cause_and_nothing_of_the_secret(data, why):
    with pytest.raises(UserError, match=why) as refusal:
        profile_in(secret("any", **data), ["aws"])
    assert HIDDEN not in str(refusal.value)


@pytest.mark.parametrize("key", ["value", "value.yaml", "kubeconfig"])
def test_a_kubeconfig_is_read_as_people_save_it(key):
    text = b"\xef\xbb\xbf---\r\n" + kubeconfig()["value"].replace(b"\n", b"\r\n") + b"---\r\n"
    profile = profile_in({"data": {key: base64.b64encode(text)}}, ())
    assert (profile.url, profile.user.token) == (f"https://{HIDDEN}.test", HIDDEN)


def test_argos_way_to_eks_needs_the_plugin_to_be_allowed():
    data = secret("any", **argo(awsAuthConfig={"clusterName": "eu", "roleARN": "arn"}))
    plugin = profile_in(data, ["aws"]).user.exec
    assert plugin.args == ("eks", "get-token", "--output=json", "--cluster-name=eu", "--role-arn=arn")
    assert plugin.interactive_mode == "Never"
    with pytest.raises(UserError, match="--allow-credential-plugin"):
        profile_in(data, ())
