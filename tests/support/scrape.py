"""One answer of /metrics."""

import re

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, text):
        self.text = text
        self.types = dict(re.findall(r"^# TYPE (\w+) (\w+)", text, re.MULTILINE))
        self._families = list(text_string_to_metric_families(text))
        self._samples = [sample for family in self._families for sample in family.samples]

    def values(self, name):
        return [sample.value for sample in self._samples if sample.name == name]

    def value(self, name, **labels):
        """None if there is no series with exactly these labels."""
        return next((s.value for s in self._samples if (s.name, s.labels) == (name, labels)), None)

    def labels_of(self, name):
        """None if the metric has no series."""
        name += "_count" if self.types.get(name) == "histogram" else ""
        return next((set(sample.labels) for sample in self._samples if sample.name == name), None)

    def counters(self):
        families = [family for family in self._families if family.type in ("counter", "histogram")]
        return {(s.name, *sorted(s.labels.items())): s.value for family in families for s in family.samples}

    def check_has_series_of(self, query):
        """Each selector must match a series that has the labels that the query groups by."""
        selectors = re.findall(r"(\w+)\{(.*?)\}", query)
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        assert selectors, query
        for name, matchers in selectors:
            # Prometheus adds the namespace.
            named = (grouped | set(re.findall(r"(\w+)=", matchers))) - {"namespace"}
            exact = set(re.findall(r'(\w+)="(.*?)"', matchers))
            found = [s.labels for s in self._samples if s.name == name and exact <= set(s.labels.items())]
            assert any(named <= labels.keys() for labels in found), f"{name} in {query}"
