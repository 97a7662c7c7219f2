"""Random but valid manifests of ordinary kinds, and random edits to live objects."""

from fleet.kube.kinds import CONFIG_MAP, SECRET
from support.manifests import GADGET, GADGET_V2, JOB, POLICY, ROLE, SERVICE, WEBHOOKS, job, webhooks
from support.resources import DEPLOYMENT, custom, deployment

_LEFT_OUT = object()


class Variants:
    """Each kind's method gives another manifest for the object of that name."""

    def __init__(self, random):
        self.random = random
        self.makers = {
            DEPLOYMENT: self.deployment,
            SERVICE: self.service,
            SECRET: self.secret,
            CONFIG_MAP: self.config_map,
            JOB: self.job,
            ROLE: self.role,
            POLICY: self.policy,
            WEBHOOKS: self.webhooks,
            GADGET_V2: self.gadget,
        }

    def make(self, kind, name):
        return self.makers[kind](name)

    def some(self, **choices):
        """Each field has one of its choices, is null or is left out."""
        chosen = {key: self.random.choice([*values * 2, None, _LEFT_OUT]) for key, values in choices.items()}
        return {key: value for key, value in chosen.items() if value is not _LEFT_OUT}

    def items(self, *choices, least=0):
        return self.random.sample(choices, self.random.randint(least, len(choices)))

    def texts(self):
        return self.some(a=["1", "2"], b=["", "1"], c=["3"])

    def deployment(self, name):
        field = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
        env = [{"name": key} | self.random.choice([{"value": "1"}, {"value": "2"}, field]) for key in "ABCA"]
        ports = {"containerPort": 80, "name": "http"}, {"containerPort": 53, "protocol": "UDP"}
        container = self.some(
            env=[self.items(*env)],
            args=[self.items("-a", "-b", "-a")],
            ports=[self.items(*ports, {"containerPort": 443})],
            resources=[{}, {"limits": {"cpu": "0.5"}}, {"limits": {"cpu": 1, "memory": "1024Mi"}}],
            livenessProbe=[{"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80}, "periodSeconds": 5}],
            imagePullPolicy=["Never"],
        )
        rolling = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}
        obj = deployment(
            name, None, container, **self.some(replicas=[0, 2], strategy=[{"type": "Recreate"}, rolling])
        )
        source = self.random.choice([{"emptyDir": {}}, {"configMap": {"name": "c"}}])
        obj["spec"]["template"]["spec"] |= self.some(
            volumes=[self.items({"name": "v"} | source, {"name": "w", "emptyDir": {}})],
            nodeSelector=[{}, {"disk": "ssd"}],
            tolerations=[self.items({"operator": "Exists"}, {"key": "k", "value": "v"})],
        )
        obj["metadata"]["labels"] = self.texts() | {"app": name}
        return obj

    def service(self, name):
        http = {"name": "http", "port": self.random.choice([80, 8080])} | self.some(targetPort=[81, "web"])
        ports = self.items(http, {"name": "dns", "port": 53, "protocol": "UDP"}, least=1)
        spec = {"clusterIP": "None", "ipFamilyPolicy": "SingleStack", "ports": ports}
        return custom(SERVICE, name, spec=spec | self.some(selector=[{}, {"a": "1"}, {"a": "2", "b": "1"}]))

    def secret(self, name):
        return custom(SECRET, name, data=self.some(d=["MQ==", ""]), stringData=self.texts())

    def config_map(self, name):
        return custom(CONFIG_MAP, name, self.texts(), data=self.texts())

    def job(self, name):
        obj = job(name, {"app": name})
        obj["spec"] |= {"completions": 1} | self.some(parallelism=[0, 2], activeDeadlineSeconds=[600, 900])
        return obj

    def role(self, name):
        rules = [
            {"apiGroups": [""], "resources": [what], "verbs": self.items("get", "list", least=1)}
            for what in "aba"
        ]
        return custom(ROLE, name, **self.some(rules=[self.items(*rules)]))

    def policy(self, name):
        selector = self.random.choice([{}, {"matchLabels": {"a": "1"}}])
        ingress = self.items({}, {"from": [{"namespaceSelector": {}}]}, {"ports": [{"port": 80}]})
        return custom(POLICY, name, spec={"podSelector": selector} | self.some(ingress=[ingress]))

    def webhooks(self, name):
        hooks = [
            {"name": f"{key}.applying.test"}
            | {"clientConfig": {"url": "https://127.0.0.1:1"} | self.some(caBundle=["", "Cg==", "b3du"])}
            | self.some(timeoutSeconds=[1, 2], objectSelector=[{}, {"matchLabels": {"a": "1"}}], rules=[[]])
            for key in "ab"
        ]
        return webhooks(name, *self.items(*hooks, least=1))

    def gadget(self, name):
        spec = self.some(
            size=[0, 1],
            budget=[{}, self.some(min=[1, 2], max=[3])],
            quota=[{}, {"min": 1}],
            selector=[{}, {"a": "1"}, {"b": "1"}],
            hosts=[self.items("a", "b", "a")],
            routes=[self.items({"name": "a"}, {"name": "b", "weight": 1}, {"name": "a", "weight": 2})],
        )
        return custom(self.random.choice([GADGET, GADGET_V2]), name, spec=spec)


def edits(value, path=""):
    """A JSON patch operation for each way to change a part of a live object. The server refuses many."""
    if path:
        yield {"op": "remove", "path": path}
    if isinstance(value, dict):
        for key, added in ("theirs", "x"), ("matchLabels", {"theirs": "x"}):
            if path:
                yield {"op": "add", "path": f"{path}/{key}", "value": added}
        for key, part in value.items():
            if path or key not in ("apiVersion", "kind", "metadata", "status"):
                yield from edits(part, f"{path}/{key.replace('/', '~1')}")
    elif isinstance(value, list):
        if value:
            yield {"op": "replace", "path": path, "value": value[::-1]}
            yield {"op": "add", "path": f"{path}/-", "value": value[0]}
        for index, item in enumerate(value):
            yield from edits(item, f"{path}/{index}")
    elif isinstance(value, str):
        yield {"op": "replace", "path": path, "value": "else"}  # It is a name, and also base64.
    elif value is not None:
        yield {"op": "replace", "path": path, "value": not value if isinstance(value, bool) else value + 1}
