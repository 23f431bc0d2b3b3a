"""An OTLP/HTTP collector on the loopback: collector.py PORT. It prints each span as a line of JSON.

It reads requests with OpenTelemetry's own schema, and refuses one that has anything which the schema lacks.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def values(attributes: Any) -> dict[str, object]:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        whole = request.ByteSize()
        request.DiscardUnknownFields()
        assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
        assert request.ByteSize() == whole
        is_allowed = self.headers["Authorization"] == "Bearer collector key"
        for source in request.resource_spans if is_allowed else []:
            for span in source.scope_spans[0].spans:
                described = {
                    "name": span.name,
                    "trace": span.trace_id.hex(),
                    "id": span.span_id.hex(),
                    "parent": span.parent_span_id.hex(),
                    "start": span.start_time_unix_nano,
                    "end": span.end_time_unix_nano,
                    "failed": span.status.code == span.status.STATUS_CODE_ERROR,
                    "message": span.status.message,
                }
                print(
                    json.dumps(described | values(source.resource.attributes) | values(span.attributes)),
                    flush=True,
                )
        self.send_response(200 if is_allowed else 401)
        self.send_header("Content-Length", "0")
        self.end_headers()


server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("listening", flush=True)
server.serve_forever()
