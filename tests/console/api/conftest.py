import json

import pytest
from django.test import Client

from holdshort.approvals.access import tokens


class Caller:
    """The API in this process, as one user. After each change, runs go on to their next stop."""

    def __init__(self, harness, name, role, groups):
        harness.add_user(name, role=role, groups=groups)
        token = tokens.add(name, actor="system")
        self.harness = harness
        self.client = Client(
            headers={"Authorization": f"Bearer {token}", "Host": "localhost"}, enforce_csrf_checks=True
        )

    def get(self, path, **query):
        return self.client.get(f"/api/v1{path}", query)

    def items(self, path, **query):
        response = self.get(path, **query)
        assert response.status_code == 200, response.content
        return response.json()["items"]

    def send(self, method, path, body=None):
        raw = body if isinstance(body, bytes | str) else "" if body is None else json.dumps(body)
        response = self.client.generic(method, f"/api/v1{path}", raw, content_type="application/json")
        self.harness.work()
        return response

    def post(self, path, /, **body):
        return self.send("POST", path, body)


@pytest.fixture
def caller(holdshort):
    return lambda name, role="operator", groups=(): Caller(holdshort, name, role, groups)


@pytest.fixture
def ada(caller):
    return caller("ada")


@pytest.fixture
def root(caller):
    return caller("root", "admin")
