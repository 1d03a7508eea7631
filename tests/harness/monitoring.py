"""Reading a daemon's /metrics and /healthz."""

import http.client

from prometheus_client.parser import text_string_to_metric_families

from tests.harness.processes import free_port


class Monitor:
    def __init__(self, deployment):
        self.port = free_port()
        deployment.configure(monitoring={"bind": f"127.0.0.1:{self.port}"})

    def get(self, path):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def health(self):
        status, text = self.get("/healthz")
        return status, text.strip()

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def value(self, name, **labels):
        named = (each for each in self.samples() if each.name == f"scheduler_{name}")
        return next((each.value for each in named if each.labels == labels), None)
