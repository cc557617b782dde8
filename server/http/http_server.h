// The HTTP server for the status page, its data, the metrics and the health probes. It is
// read-only.
#ifndef SHARDKEEP_SERVER_HTTP_HTTP_SERVER_H_
#define SHARDKEEP_SERVER_HTTP_HTTP_SERVER_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/address.h"

namespace shardkeep {

class Access;
class Operations;

class HttpServer {
 public:
  // Starts serving on `address`, where port 0 takes any free port. Returns Unavailable if the
  // address cannot be bound. `operations` and `access` must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Address& address,
                                                           Operations& operations, Access& access,
                                                           std::function<std::string()> metrics);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_HTTP_HTTP_SERVER_H_
