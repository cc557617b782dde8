"""A bucket in memory, for what no server that runs on loopback does.

It speaks GCS's XML API as Google documents it, or S3's, by default with no conditions. It checks no
signature, and its listings have three entries on a page.
"""

import hashlib
import itertools
import re
import threading
import time
import urllib.parse
from xml.sax.saxutils import escape

from fault_proxy import LoopbackServer, Reply, refusal

PAGE = 3


def element(name, *children, **fields):
    inside = "".join(f"<{key}>{escape(str(value))}</{key}>" for key, value in fields.items())
    return f"<{name}>{inside}{''.join(children)}</{name}>"


def now():
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())


class FakeBucket(LoopbackServer):
    def __init__(self, is_google):
        super().__init__(self._serve)
        self.is_google = is_google
        self.honours_conditions = False
        self.accepts = lambda authorization: True
        self.objects, self.uploads = {}, {}
        self._numbers, self._lock = itertools.count(1000), threading.Lock()

    def _serve(self, request):
        if not self.accepts(request.headers.get("authorization")):
            return refusal(401, "AuthenticationRequired")
        if self.is_google and any(name.startswith("x-amz-") for name in request.headers):
            return refusal(400, "ExcessHeaderValues")
        key, query = request.path.removeprefix("/bucket").removeprefix("/"), request.query
        with self._lock:
            if not key:
                return self._list_uploads(query) if "uploads" in query else self._list(query)
            return self._upload(request, key, query) if query else self._object(request, key)

    def _store(self, key, data):
        self.objects[key] = data, next(self._numbers), now()
        return self._version(key)

    def _version(self, key):
        data, generation, _ = self.objects[key]
        return {"etag": f'"{hashlib.md5(data).hexdigest()}"', "x-goog-generation": generation}

    def _object(self, request, key):
        data, generation, _ = self.objects.get(key, (None, 0, None))
        wanted = int(request.headers.get("x-goog-if-generation-match", generation))
        if self.is_google and wanted != generation:
            return refusal(412, "PreconditionFailed")
        tag = self._version(key)["etag"] if generation else None
        is_taken = tag and "if-none-match" in request.headers
        if self.honours_conditions and (is_taken or request.headers.get("if-match", tag) != tag):
            return refusal(412, "PreconditionFailed")
        if source := request.headers.get("x-goog-copy-source"):
            copied = self.objects.get(urllib.parse.unquote(source).removeprefix("/bucket/"))
            return (
                Reply(200, b"", self._store(key, copied[0]))
                if copied
                else refusal(404, "NoSuchKey")
            )
        if request.method == "PUT":
            return Reply(200, b"", self._store(key, request.body))
        if data is None:
            return refusal(404, "NoSuchKey")
        if request.method == "DELETE":
            del self.objects[key]
            return Reply(204)
        if "range" not in request.headers:
            return Reply(200, data, self._version(key))
        first, last = request.headers["range"].removeprefix("bytes=").split("-")
        begin = int(first) if first else max(len(data) - int(last), 0)
        part = data[begin : int(last) + 1 if first else None]
        if not part:
            return refusal(416, "InvalidRange")
        given = {"content-range": f"bytes {begin}-{begin + len(part) - 1}/{len(data)}"}
        return Reply(206, part, self._version(key) | given)

    def _upload(self, request, key, query):
        if "uploads" in query:
            self.uploads[key, (name := str(next(self._numbers)))] = {}
            return Reply(200, element("InitiateMultipartUploadResult", UploadId=name).encode())
        if (parts := self.uploads.get((key, query["uploadId"]))) is None:
            return refusal(404, "NoSuchUpload")
        if request.method == "PUT":
            parts[query["partNumber"]] = request.body
            return Reply(200, b"", {"etag": '"part"'})
        del self.uploads[key, query["uploadId"]]
        if request.method == "DELETE":
            return Reply(204)
        numbers = re.findall(r"<PartNumber>(\d+)", request.body.decode())
        self._store(key, b"".join(parts[number] for number in numbers))
        return Reply(200, element("CompleteMultipartUploadResult").encode())

    def _list(self, query):
        prefix, after = (
            query.get("prefix", ""),
            query.get("continuation-token", query.get("start-after", "")),
        )
        pattern = re.escape(prefix) + ("[^/]*/?" if "delimiter" in query else ".*")
        names = sorted({match[0] for key in self.objects if (match := re.match(pattern, key))})
        names = [name for name in names if name > after]
        entries = []
        for name in names[:PAGE]:
            if name.endswith("/"):
                entries.append(element("CommonPrefixes", Prefix=name))
                continue
            data, generation, at = self.objects[name]
            tag = self._version(name)["etag"]
            entries.append(
                element(
                    "Contents",
                    Key=name,
                    Size=len(data),
                    Generation=generation,
                    ETag=tag,
                    LastModified=at,
                )
            )
        more = (
            {"IsTruncated": "true", "NextContinuationToken": names[PAGE - 1]}
            if names[PAGE:]
            else {}
        )
        return Reply(200, element("ListBucketResult", *entries, **more).encode())

    def _list_uploads(self, query):
        after = query.get("key-marker", ""), query.get("upload-id-marker", "~")
        found = sorted(
            one
            for one in self.uploads
            if one > after and one[0].startswith(query.get("prefix", ""))
        )
        entries = [
            element("Upload", Key=key, UploadId=name, Initiated=now()) for key, name in found[:PAGE]
        ]
        more = {}
        if found[PAGE:]:
            key, name = found[PAGE - 1]
            more = {"IsTruncated": "true", "NextKeyMarker": key, "NextUploadIdMarker": name}
        return Reply(200, element("ListMultipartUploadsResult", *entries, **more).encode())
