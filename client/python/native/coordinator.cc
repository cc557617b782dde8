// Binds the private coordinator, and the two ways in which a rank connects.
#include <nanobind/stl/unique_ptr.h>

#include "client/coordinator/connect.h"
#include "client/python/native/call.h"

namespace shardkeep::python {
namespace {

using Severity = PrivateCoordinator::Severity;

constexpr const char* kRank0Hint = ". That coordinator is a child of rank 0: has rank 0 ended?";

// Writes to the package's logger, from any thread.
void LogToPython(Severity severity, const std::string& message) {
  if (Py_IsInitialized() == 0) return;
  const nb::gil_scoped_acquire acquired;
  try {
    nb::module_::import_("shardkeep._errors")
        .attr("log")
        .attr(severity == Severity::kError ? "error" : "warning")("%s", message);
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("the log of Shardkeep's private coordinator");
  }
}

// The supervising thread takes the GIL to log, so whoever waits for it must release the GIL first.
struct BoundCoordinator {
  ~BoundCoordinator() { Stop(); }

  void Stop() const {
    const nb::gil_scoped_release released;
    coordinator->Stop(absl::Seconds(stop_timeout_s));
  }

  std::unique_ptr<PrivateCoordinator> coordinator;
  double stop_timeout_s = absl::ToDoubleSeconds(PrivateCoordinator::kStopTimeout);
};

void StartCoordinator(BoundCoordinator* self, const nb::bytes& program,
                      const std::string& rendezvous_host, int world_size) {
  PrivateCoordinator::Options options{.program = ToString(program), .log = LogToPython};
  new (self) BoundCoordinator{Call().Run([&] {
    if (world_size > 1) options.hosts = ChooseHosts(rendezvous_host, world_size);
    return PrivateCoordinator::Start(options, Interruption(Call::Interrupted));
  })};
}

nb::tuple FromEndpoint(const PrivateEndpoint& endpoint) {
  return nb::make_tuple(endpoint.hosts, endpoint.port, endpoint.token);
}

std::unique_ptr<Connection> Connect(ClientOptions options) {
  options.io.interrupted = Call::Interrupted;
  // The package has already decided, for all ranks, that it starts no coordinator.
  if (options.address.empty()) options.address = kDefaultAddress;
  return std::make_unique<Connection>(
      Connection{Call().Run([&] { return Client::Connect(options); }), ""});
}

std::unique_ptr<Connection> ConnectPrivate(ClientOptions options, std::vector<std::string> hosts,
                                           int port, std::string token) {
  options.io.interrupted = Call::Interrupted;
  const PrivateEndpoint endpoint{std::move(hosts), port, std::move(token)};
  return std::make_unique<Connection>(
      Connection{Call().Run([&] { return ConnectToPrivate(options, endpoint); }),
                 options.rank != 0 ? kRank0Hint : ""});
}

}  // namespace

void BindCoordinator(nb::module_& module) {
  nb::class_<BoundCoordinator>(module, "PrivateCoordinator")
      .def("__init__", &StartCoordinator)
      .def_prop_ro("pid", [](const BoundCoordinator& self) { return self.coordinator->pid(); })
      .def("endpoint",
           [](const BoundCoordinator& self) { return FromEndpoint(self.coordinator->endpoint()); })
      .def("local_endpoint",
           [](const BoundCoordinator& self) {
             return FromEndpoint(self.coordinator->local_endpoint());
           })
      .def_rw("stop_timeout_s", &BoundCoordinator::stop_timeout_s)
      .def("stop", &BoundCoordinator::Stop);
  module.def("connect", &Connect);
  module.def("connect_to_private", &ConnectPrivate);
}

}  // namespace shardkeep::python
