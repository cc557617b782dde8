#include "common/store/s3/s3_objects.h"

#include <pugixml.hpp>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/per_process.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/store/object_url.h"
#include "common/store/s3/aws_runtime.h"
#include "common/store/s3/requester.h"

namespace shardkeep {
namespace {

constexpr absl::Duration kUsualPatience = absl::Seconds(60);
constexpr int kParallelRequests = 16;

struct Requesters {
  std::mutex mu;
  std::map<std::string, std::shared_ptr<Requester>> by_scheme;
};

// GCS gives each write a generation, and takes conditions on that and not on the ETag.
bool IsGoogle(const std::string& path) { return SplitObjectUrl(path).scheme == "gs"; }

absl::StatusOr<std::shared_ptr<Requester>> RequesterOf(const std::string& path) {
  Requesters& all = PerProcess<Requesters>();
  const std::lock_guard lock(all.mu);
  std::shared_ptr<Requester>& requester = all.by_scheme[std::string(SplitObjectUrl(path).scheme)];
  if (requester) return requester;
  const std::string given = Setting("SHARDKEEP_STORAGE_PATIENCE");
  const absl::StatusOr<absl::Duration> patience =
      given.empty() ? kUsualPatience : ParseTimeSpan(given);
  SK_RETURN_IF_ERROR(Annotate(patience.status(), "SHARDKEEP_STORAGE_PATIENCE"));
  SK_ASSIGN_OR_RETURN(auto service, IsGoogle(path) ? NewGoogleService() : NewAwsService());
  return requester = std::make_shared<Requester>(std::move(service), *patience);
}

absl::StatusOr<HttpReply> Send(const S3Request& request) {
  SK_ASSIGN_OR_RETURN(const std::shared_ptr<Requester> requester, RequesterOf(request.path));
  return requester->Send(request);
}

// Sends a request that has a `result`, and returns that element of `document`.
absl::StatusOr<pugi::xml_node> Ask(const S3Request& request, pugi::xml_document& document) {
  SK_ASSIGN_OR_RETURN(const HttpReply reply, Send(request));
  document.load_buffer(reply.body.data(), reply.body.size());
  return document.child(request.result);
}

absl::Status Lacks(const std::string& path, absl::string_view what) {
  return Invalid("the server's reply for ", Printable(path), " lacks ", what,
                 "; is the endpoint right?");
}

std::string Unquoted(absl::string_view tag) { return absl::StrReplaceAll(tag, {{"\"", ""}}); }

absl::Time TimeOf(const char* format, absl::string_view text) {
  absl::Time time;
  return absl::ParseTime(format, text, &time, nullptr) ? time : absl::Now();
}

absl::StatusOr<ObjectInfo> InfoOf(const std::string& path, uint64_t size, const HttpReply& reply,
                                  const char* time_header) {
  std::string version = Unquoted(reply.Header(IsGoogle(path) ? "x-goog-generation" : "etag"));
  if (version.empty()) return Lacks(path, "the object's version");
  return ObjectInfo{path, size, std::move(version),
                    TimeOf("%a, %d %b %Y %H:%M:%S GMT", reply.Header(time_header))};
}

HttpHeaders HeadersOf(const std::string& path, const Condition& condition) {
  if (!condition) return {};
  if (IsGoogle(path))
    return {{"x-goog-if-generation-match", condition->empty() ? "0" : *condition}};
  if (condition->empty()) return {{"if-none-match", "*"}};
  return {{"if-match", "\"" + *condition + "\""}};
}

std::string KeyOf(const std::string& path) { return std::string(SplitObjectUrl(path).key); }

std::string UrlOf(const std::string& in_same_bucket, absl::string_view key) {
  const ObjectUrl url = SplitObjectUrl(in_same_bucket);
  return absl::StrCat(url.scheme, "://", url.bucket, "/", key);
}

std::string CopySource(const std::string& path) {
  const ObjectUrl url = SplitObjectUrl(path);
  return EscapeUrlPath(absl::StrCat("/", url.bucket, "/", url.key));
}

bool IsTruncated(const pugi::xml_node& result) {
  return result.child("IsTruncated").text().as_bool();
}

S3Request PartRequest(const Upload& upload, size_t index) {
  return {.action = "write",
          .method = "PUT",
          .path = upload.path,
          .query = {{"partNumber", absl::StrCat(index + 1)}, {"uploadId", upload.id}}};
}

class S3Objects : public Objects {
 public:
  int parallel_requests() const override { return kParallelRequests; }

  std::string ServerOf(const std::string& path) override {
    const auto requester = RequesterOf(path);
    if (!requester.ok()) return path;
    const Endpoint at = (*requester)->service().AddressOf(std::string(SplitObjectUrl(path).bucket));
    return at.Origin() + at.path;
  }

  absl::StatusOr<ObjectInfo> Get(const std::string& path, uint64_t offset,
                                 absl::Span<char> out) override {
    const bool from_end = offset == kLastBytes;
    const std::string range = from_end ? absl::StrCat("-", out.size())
                                       : absl::StrCat(offset, "-", offset + out.size() - 1);
    S3Request request{.action = "read", .method = "GET", .path = path, .out = out};
    request.headers["range"] = "bytes=" + range;
    absl::StatusOr<HttpReply> reply = Send(request);
    // No range of an empty object is valid.
    if (absl::IsOutOfRange(reply.status()) && (offset == 0 || from_end)) {
      request.headers.clear();
      reply = Send(request);
    }
    SK_RETURN_IF_ERROR(reply.status());
    // A reply without this header has the whole object.
    const std::string given = reply->Header("content-range");
    uint64_t size = reply->out_bytes;
    if (!given.empty() && !absl::SimpleAtoi(given.substr(given.rfind('/') + 1), &size)) {
      return Lacks(path, "the object's size");
    }
    const uint64_t first = from_end ? size - std::min<uint64_t>(size, out.size()) : offset;
    const bool starts_right = given.empty() || size == 0
                                  ? first == 0
                                  : absl::StartsWith(given, absl::StrCat("bytes ", first, "-"));
    if (!starts_right || reply->out_bytes != std::min<uint64_t>(out.size(), size - first)) {
      return Lacks(path, "the range that was asked for");
    }
    return InfoOf(path, size, *reply, "last-modified");
  }

  absl::StatusOr<ObjectInfo> Put(const std::string& path, absl::string_view bytes,
                                 const Condition& condition) override {
    SK_ASSIGN_OR_RETURN(const HttpReply reply, Send({.action = "write",
                                                     .method = "PUT",
                                                     .path = path,
                                                     .headers = HeadersOf(path, condition),
                                                     .body = bytes}));
    return InfoOf(path, bytes.size(), reply, "date");
  }

  absl::Status Delete(const std::string& path, const Condition& condition) override {
    const absl::Status status = Send({.action = "remove",
                                      .method = "DELETE",
                                      .path = path,
                                      .headers = HeadersOf(path, condition)})
                                    .status();
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }

  absl::StatusOr<ListPage> List(const ListQuery& query) override {
    S3Request request{.action = "list",
                      .method = "GET",
                      .path = query.prefix,
                      .to_bucket = true,
                      .query = {{"list-type", "2"}},
                      .result = "ListBucketResult"};
    if (!KeyOf(query.prefix).empty()) request.query["prefix"] = KeyOf(query.prefix);
    if (!query.recursive) request.query["delimiter"] = "/";
    if (!query.token.empty()) request.query["continuation-token"] = query.token;
    if (!query.after.empty()) request.query["start-after"] = KeyOf(query.after);
    pugi::xml_document document;
    SK_ASSIGN_OR_RETURN(const pugi::xml_node result, Ask(request, document));
    ListPage page;
    for (const pugi::xml_node object : result.children("Contents")) {
      ObjectInfo info{UrlOf(query.prefix, object.child_value("Key")),
                      object.child("Size").text().as_ullong(),
                      Unquoted(object.child_value(IsGoogle(query.prefix) ? "Generation" : "ETag")),
                      TimeOf(absl::RFC3339_full, object.child_value("LastModified"))};
      if (absl::StartsWith(info.path, query.prefix)) page.objects.push_back(std::move(info));
    }
    for (const pugi::xml_node folder : result.children("CommonPrefixes")) {
      const absl::string_view key = absl::StripSuffix(folder.child_value("Prefix"), "/");
      page.folders.push_back(UrlOf(query.prefix, key));
    }
    if (!IsTruncated(result)) return page;
    page.next = result.child_value("NextContinuationToken");
    if (page.next.empty() || page.next == query.token) return Lacks(query.prefix, "its next page");
    return page;
  }

  absl::StatusOr<Upload> BeginUpload(const std::string& path) override {
    pugi::xml_document document;
    SK_ASSIGN_OR_RETURN(const pugi::xml_node result,
                        Ask({.action = "create",
                             .method = "POST",
                             .path = path,
                             .query = {{"uploads", ""}},
                             .result = "InitiateMultipartUploadResult"},
                            document));
    Upload upload{path, result.child_value("UploadId")};
    if (upload.id.empty()) return Lacks(path, "the upload's id");
    return upload;
  }

  absl::StatusOr<std::string> PutPart(const Upload& upload, size_t index,
                                      absl::string_view bytes) override {
    S3Request request = PartRequest(upload, index);
    request.body = bytes;
    SK_ASSIGN_OR_RETURN(const std::shared_ptr<Requester> requester, RequesterOf(upload.path));
    SK_ASSIGN_OR_RETURN(const HttpReply reply, requester->SendPart(request));
    if (reply.Header("etag").empty()) return Lacks(upload.path, "the part's ETag");
    return reply.Header("etag");
  }

  absl::StatusOr<std::string> CopyPart(const Upload& upload, size_t index, const std::string& from,
                                       uint64_t offset, uint64_t size) override {
    if (IsGoogle(from)) return absl::UnimplementedError("GCS cannot copy a part of an object");
    S3Request request = PartRequest(upload, index);
    request.headers = {
        {"x-amz-copy-source", CopySource(from)},
        {"x-amz-copy-source-range", absl::StrCat("bytes=", offset, "-", offset + size - 1)}};
    request.result = "CopyPartResult";
    pugi::xml_document document;
    SK_ASSIGN_OR_RETURN(const pugi::xml_node result, Ask(request, document));
    return result.child_value("ETag");
  }

  absl::Status CopyWhole(const std::string& from, const std::string& to) override {
    if (!IsGoogle(from)) return absl::UnimplementedError("the server cannot copy objects");
    return Send({.action = "write",
                 .method = "PUT",
                 .path = to,
                 .headers = {{"x-goog-copy-source", CopySource(from)}}})
        .status();
  }

  absl::Status CompleteUpload(const Upload& upload, const std::vector<std::string>& tags) override {
    std::string body = "<CompleteMultipartUpload>";
    for (size_t i = 0; i < tags.size(); ++i) {
      absl::StrAppend(&body, "<Part><PartNumber>", i + 1, "</PartNumber><ETag>", tags[i],
                      "</ETag></Part>");
    }
    body += "</CompleteMultipartUpload>";
    return Send({.action = "finish",
                 .method = "POST",
                 .path = upload.path,
                 .query = {{"uploadId", upload.id}},
                 .headers = {{"content-type", "application/xml"}},
                 .body = body,
                 .result = "CompleteMultipartUploadResult"})
        .status();
  }

  absl::Status AbortUpload(const Upload& upload) override {
    const absl::Status status = Send({.action = "abort the upload of",
                                      .method = "DELETE",
                                      .path = upload.path,
                                      .query = {{"uploadId", upload.id}}})
                                    .status();
    return absl::IsAborted(status) || absl::IsNotFound(status) ? absl::OkStatus() : status;
  }

  absl::StatusOr<std::vector<Upload>> ListUploads(const std::string& folder) override {
    const std::string prefix = KeyOf(folder + "/");
    S3Request request{.action = "list the uploads in",
                      .method = "GET",
                      .path = folder,
                      .to_bucket = true,
                      .query = {{"uploads", ""}},
                      .result = "ListMultipartUploadsResult"};
    if (!prefix.empty()) request.query["prefix"] = prefix;
    std::vector<Upload> uploads;
    while (true) {
      SK_ASSIGN_OR_RETURN(const HttpReply reply, Send(request));
      // MinIO takes the prefix for a whole key, but lists the whole bucket if it gets none.
      if (reply.Header("server") == "MinIO" && request.query.erase("prefix") > 0) continue;
      pugi::xml_document document;
      document.load_buffer(reply.body.data(), reply.body.size());
      const pugi::xml_node result = document.child(request.result);
      for (const pugi::xml_node upload : result.children("Upload")) {
        if (!absl::StartsWith(upload.child_value("Key"), prefix)) continue;
        uploads.push_back({UrlOf(folder, upload.child_value("Key")), upload.child_value("UploadId"),
                           TimeOf(absl::RFC3339_full, upload.child_value("Initiated"))});
      }
      const std::string key = result.child_value("NextKeyMarker");
      const std::string id = result.child_value("NextUploadIdMarker");
      if (!IsTruncated(result)) return uploads;
      if (id == request.query["upload-id-marker"]) return Lacks(folder, "its next page");
      if (!key.empty()) request.query["key-marker"] = key;
      request.query["upload-id-marker"] = id;
    }
  }
};

}  // namespace

std::unique_ptr<Objects> NewS3Objects() { return std::make_unique<S3Objects>(); }

void ForgetS3Settings() {
  Requesters& all = PerProcess<Requesters>();
  const std::lock_guard lock(all.mu);
  all.by_scheme.clear();
}

absl::Status CheckS3Support(const std::string& url) {
  SK_ASSIGN_OR_RETURN(const std::shared_ptr<Requester> requester, RequesterOf(url));
  return requester->service().CheckSupport(std::string(SplitObjectUrl(url).bucket));
}

}  // namespace shardkeep
