// Builds the catalog's keys, and reads the records under them.
#ifndef SHARDKEEP_SERVER_CATALOG_KEYS_H_
#define SHARDKEEP_SERVER_CATALOG_KEYS_H_

#include <rocksdb/db.h>

#include <map>
#include <optional>
#include <string>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/store/location.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Joins `parts` into a key, with a NUL after each part. Names contain no NUL, so a key is never a
// prefix of an unrelated key.
template <typename... Parts>
std::string CatalogKey(const Parts&... parts) {
  return (absl::StrCat(parts, absl::string_view("\0", 1)) + ...);
}

inline std::string AttemptKey(const v1::AttemptId& id, uint64_t number) {
  return CatalogKey("attempt", id.job(), id.launch(), absl::StrFormat("%020d", number));
}

inline std::string UseKey(int64_t seconds, const std::string& job) {
  return CatalogKey("used", absl::StrFormat("%020d", seconds), job);
}

inline std::string SummaryKey(const std::string& path) {
  return CatalogKey("summary", ParentPath(path), BaseName(path));
}

inline std::string HistoryKey(uint64_t serial) {
  return CatalogKey("history", absl::StrFormat("%020d", serial));
}

inline absl::Status FromRocksDb(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  return {status.IsCorruption() ? absl::StatusCode::kDataLoss : absl::StatusCode::kUnavailable,
          absl::StrCat("the catalog failed: ", Printable(status.ToString()))};
}

template <typename Message>
absl::StatusOr<std::optional<Message>> Get(rocksdb::DB& db, const std::string& key) {
  std::string bytes;
  const rocksdb::Status status = db.Get({}, key, &bytes);
  if (status.IsNotFound()) return std::nullopt;
  SK_RETURN_IF_ERROR(FromRocksDb(status));
  Message message;
  if (!message.ParseFromString(bytes)) return Damaged("the catalog has a malformed record");
  return message;
}

// Returns the records whose keys start with `prefix`, keyed by the part that follows the prefix.
template <typename Message>
absl::StatusOr<std::map<std::string, Message>> GetUnder(rocksdb::DB& db,
                                                        const std::string& prefix) {
  std::map<std::string, Message> found;
  const std::unique_ptr<rocksdb::Iterator> it(db.NewIterator({}));
  for (it->Seek(prefix); it->Valid() && it->key().starts_with(prefix); it->Next()) {
    Message& message = found[it->key().data() + prefix.size()];  // The part ends at the NUL.
    if (!message.ParseFromString(it->value().ToString())) {
      return Damaged("the catalog has a malformed record");
    }
  }
  SK_RETURN_IF_ERROR(FromRocksDb(it->status()));
  return found;
}

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_CATALOG_KEYS_H_
