"""Checks HTTP exchanges against an OpenAPI 3.1 file."""

import json
import re
from pathlib import Path

import jsonschema


class OpenApi:
    def __init__(self, path):
        self._document = json.loads(Path(path).read_bytes())

    def violations(self, method, path, query, body, status, reply):
        """Each way in which the request, or the reply to it, departs from the file."""
        for template, item in self._document["paths"].items():
            if re.fullmatch(re.sub(r"{\w+}", "[^/]+", template), path) and method.lower() in item:
                operation = item[method.lower()]
                break
        else:
            yield f"There is no {method} {path}."
            return
        yield from self._query(operation, query)
        yield from self._content(operation.get("requestBody", {}), body, "request")
        responses = operation["responses"]
        if response := responses.get(str(status), status >= 400 and responses["default"]):
            yield from self._content(response, reply, "reply")
        else:
            yield f"{method} {path} never answers {status}."

    def _query(self, operation, query):
        known = {each["name"]: each for each in map(self._resolve, operation.get("parameters", ()))}
        for name, text in query.items():
            if name not in known:
                yield f"There is no parameter {name}."
                continue
            schema = known[name]["schema"]
            parse = {"array": lambda text: text.split(","), "integer": int}.get(
                schema.get("type"), str
            )
            yield from self._errors(schema, parse(text), name)

    def _content(self, part, value, what):
        kinds = list(self._resolve(part).get("content", {}).values())
        if kinds:
            yield from self._errors(kinds[0]["schema"], value, what)
        elif value is not None:
            yield f"The {what} must have no body."

    def _errors(self, schema, value, what):
        whole = {**schema, "components": self._document["components"]}
        for error in jsonschema.Draft202012Validator(whole).iter_errors(value):
            yield f"{what} at {error.json_path}: {error.message[:300]}"

    def _resolve(self, part):
        if "$ref" not in part:
            return part
        _, _, kind, name = part["$ref"].split("/")
        return self._document["components"][kind][name]
