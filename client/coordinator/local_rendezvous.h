// Lets rank 0 pass one message to the other ranks of a job that runs on a single host.
//
// The ranks meet at a Unix socket in Linux's abstract namespace. Such a socket has no file, so a
// job that is killed leaves nothing behind that could mislead the next one. The message holds the
// coordinator's token, so each side checks that the other runs as the same user.
#ifndef SHARDKEEP_CLIENT_COORDINATOR_LOCAL_RENDEZVOUS_H_
#define SHARDKEEP_CLIENT_COORDINATOR_LOCAL_RENDEZVOUS_H_

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "client/coordinator/descriptor.h"
#include "client/io/interruption.h"

namespace shardkeep {

// Rank 0's side. A thread answers each of the other ranks once, and then frees the socket's name.
class RendezvousServer {
 public:
  // `key` is a text that the job's ranks share, and that no other running job has.
  //   Unavailable: another process has held the key for all of `timeout`.
  static absl::StatusOr<std::unique_ptr<RendezvousServer>> Start(const std::string& key,
                                                                 std::string message,
                                                                 int world_size,
                                                                 absl::Duration timeout,
                                                                 Interruption& interruption);
  ~RendezvousServer();

  // Waits until every other rank has got the message and has closed its connection, but for no
  // longer than `timeout`. The server answers no rank afterwards.
  void AwaitDepartures(absl::Duration timeout);

 private:
  RendezvousServer(OwnedDescriptor listener, std::string message, int world_size);

  void Serve();
  void StopServing();

  const std::string message_;
  const int world_size_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> has_served_all_ = false;
  // These two belong to the thread while it runs. The connections are by rank.
  OwnedDescriptor listener_;
  std::map<int, OwnedDescriptor> connections_;
  std::thread thread_;
};

struct RendezvousReply {
  std::string message;
  // Closing this tells rank 0 that this rank needs the coordinator no longer.
  OwnedDescriptor connection;
};

// The other ranks' side: waits for rank 0's message.
//   DeadlineExceeded: rank 0 has not answered within `timeout`.
//   PermissionDenied: a process of another user holds the key.
absl::StatusOr<RendezvousReply> JoinRendezvous(const std::string& key, int rank,
                                               absl::Duration timeout, Interruption& interruption);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_COORDINATOR_LOCAL_RENDEZVOUS_H_
