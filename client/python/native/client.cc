// Binds the client, its options and its saves.
#include "absl/cleanup/cleanup.h"
#include "client/protocol/task.h"
#include "client/python/native/call.h"
#include "client/python/native/entry.h"
#include "client/python/native/tier.h"
#include "client/rank.h"
#include "client/schedule/preemption.h"
#include "common/base/status.h"
#include "common/store/location.h"

namespace shardkeep::python {
namespace {

using namespace nb::literals;  // NOLINT

nb::dict FromResult(const SaveResult& result) {
  nb::dict fields = FromInfo(result.checkpoint);
  fields["total_bytes"] = result.total_bytes;
  fields["reused_bytes"] = result.checkpoint.reused_bytes;
  fields["plan_cached"] = result.plan_cached;
  fields["warnings"] = result.warnings;
  return fields;
}

struct Pending {
  const Connection* connection;
  PendingSave save;

  template <typename Result>
  static absl::Status Ready(const std::shared_future<Result>& future) {
    while (future.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout) {
      if (Call::Interrupted()) return absl::CancelledError();
    }
    return absl::OkStatus();
  }

  template <typename Result>
  auto Await(const std::shared_future<Result>& future) const {
    return Call(connection).Run([&]() -> Result {
      SK_RETURN_IF_ERROR(Ready(future));
      return future.get();
    });
  }
};

// Tells the other ranks that this rank has left an attempt with `exception`. Raises the error that
// all ranks get, or returns if the coordinator could not be told.
void Abandon(Connection& self, uint64_t attempt, const std::string& name, const nb::bytes& path,
             nb::handle exception, double timeout_s) {
  Rank& rank = Rank::Of(self.client);
  v1::CollectiveTask collective;
  collective.set_name(name);
  v1::Task task = name == "save" ? MakeTask(rank.options(), SaveOptions())
                                 : MakeTask(rank.options(), collective);
  if (task.has_save()) task.set_path(CleanPath(ToString(path)).value_or(""));
  Call call(&self);
  const absl::Status cause = call.Keep(exception);
  call.Run([&] {
    const absl::Status status = rank.Abandon(attempt, task, cause, absl::Seconds(timeout_s));
    return FailuresOf(status).empty() ? absl::OkStatus() : status;
  });
}

void BindOptions(nb::module_& module) {
  nb::class_<ClientOptions> options(module, "ClientOptions");
  options.def_static("from_environment", [] { return Call().Run(ClientOptions::FromEnvironment); })
      .def_ro("address", &ClientOptions::address)
      .def_rw("rank", &ClientOptions::rank)
      .def_rw("world_size", &ClientOptions::world_size)
      .def_rw("launch", &ClientOptions::launch)
      .def_rw("job", &ClientOptions::job);
  for (const auto& [name, field] :
       {std::pair("timeout_s", &ClientOptions::timeout),
        std::pair("connect_timeout_s", &ClientOptions::connect_timeout)}) {
    options.def_prop_rw(
        name,
        [field = field](const ClientOptions& self) { return absl::ToDoubleSeconds(self.*field); },
        [field = field](ClientOptions& self, double seconds) {
          self.*field = absl::Seconds(seconds);
        });
  }
  nb::class_<SaveOptions>(module, "SaveOptions")
      .def(nb::init<std::optional<int64_t>, bool, bool, bool, std::map<std::string, double>, bool,
                    uint64_t, bool>(),
           "step"_a.none(), "overwrite"_a, "dedup_to_lowest_rank"_a, "strict_replicas"_a,
           "metrics"_a, "stage_in_background"_a, "gpu_snapshot_bytes"_a, "accept_non_finite"_a)
      .def("add_side_file", [](SaveOptions& self, const std::string& name, const nb::bytes& bytes) {
        self.side_files[name] = ToString(bytes);
      });
}

}  // namespace

nb::dict FromInfo(const CheckpointInfo& info) {
  nb::dict fields;
  fields["path"] = ToBytes(info.path);
  fields["id"] = info.id;
  fields["step"] = info.step;
  fields["world_size"] = info.world_size;
  fields["committed_at"] = absl::ToDoubleSeconds(info.committed_at - absl::UnixEpoch());
  fields["clean"] = info.clean;
  return fields;
}

void BindClient(nb::module_& module) {
  BindOptions(module);
  module.def("preempt", &Preempt);
  module.def("leave_preemptions_to", &LeavePreemptionsTo);
  nb::class_<Pending>(module, "PendingSave")
      .def("staged", [](const Pending& self) { self.Await(self.save.staged); })
      // Unlike `staged` and `committed`, this does not raise the save's error.
      .def("wait",
           [](const Pending& self) { Call().Run([&] { return self.Ready(self.save.committed); }); })
      .def("fence",
           [](const Pending& self, const nb::dict& stream_of_device) {
             std::vector<GpuStream> streams;
             for (const auto [device, stream] : stream_of_device)
               streams.push_back({nb::cast<int>(device), PyLong_AsVoidPtr(stream.ptr())});
             Call().Run([&] { return self.save.fence(streams); });
           })
      .def("committed",
           [](const Pending& self) { return FromResult(self.Await(self.save.committed)); });
  nb::class_<Connection>(module, "Client")
      .def_prop_ro(
          "coordinator_timeout_s",
          [](Connection& self) {
            return absl::ToDoubleSeconds(Rank::Of(self.client).options().coordinator_timeout);
          })
      .def(
          "save",
          [](Connection& self, const nb::bytes& path, nb::handle tree, const SaveOptions& options) {
            const State state = ToState(tree);
            const std::string folder = ToString(path);
            return FromResult(
                Call(&self).Run([&] { return self.client.Save(folder, state, options); }));
          })
      .def(
          "async_save",
          [](Connection& self, const nb::bytes& path, nb::handle tree, const SaveOptions& options,
             const FastSave* fast) {
            const State state = ToState(tree);
            const std::string folder = ToString(path);
            const SaveDetour detour =
                fast != nullptr ? std::shared_ptr(fast->runner)->Detour(fast->job) : SaveDetour();
            Pending pending{&self};
            CallEntry& entry = CallEntry::Current();
            const std::shared_future<absl::Status> may_commit = entry.CommitPermission();
            const absl::Cleanup remember = [&] { entry.SetStaged(pending.save.staged); };
            Call(&self).Run([&] {
              pending.save =
                  Rank::Of(self.client).AsyncSave(folder, state, options, may_commit, detour);
              return absl::OkStatus();
            });
            return Pending(pending);
          },
          "path"_a, "tree"_a, "options"_a, "fast"_a.none(), nb::keep_alive<0, 1>())
      .def("should_save",
           [](Connection& self, int64_t step) {
             return Call(&self).Run([&] { return self.client.ShouldSave(step); });
           })
      .def("refusal_of",
           [](Connection& self, const nb::bytes& url) {
             const std::string given = ToString(url);
             return Call(&self).Run([&] { return Rank::Of(self.client).RefusalOf(given); });
           })
      .def("preempted", [](const Connection& self) { return self.client.preempted(); })
      .def("abandon", &Abandon);
}

}  // namespace shardkeep::python
