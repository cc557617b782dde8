// Serves the page, its data, the metrics and the probes. Nothing here can change anything.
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
  // Port 0 takes any free one. Unavailable if it cannot be bound. `operations` and `access` must
  // outlive it.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Address& address,
                                                           Operations& operations, Access& access,
                                                           std::function<std::string()> metrics);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_HTTP_HTTP_SERVER_H_
