// A C++ job that has been given no coordinator starts its own.
#include "client/coordinator/private_coordinator.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <csignal>
#include <filesystem>

#include "client/coordinator/connect.h"
#include "client/coordinator/descriptor.h"
#include "client/coordinator/local_rendezvous.h"
#include "common/base/random_id.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class PrivateCoordinatorTest : public testing::Test {
 protected:
  // The default address is a port that the test holds and does not listen on.
  void SetUp() override {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    ASSERT_EQ(bind(closed_socket_.fd(), reinterpret_cast<sockaddr*>(&address), size), 0);
    ASSERT_EQ(getsockname(closed_socket_.fd(), reinterpret_cast<sockaddr*>(&address), &size), 0);
    closed_port_ = ntohs(address.sin_port);
    search_.default_address = Address{kLoopbackHost, closed_port_}.ToString();
    search_.grace = absl::ZeroDuration();
    TearDown();
  }

  void TearDown() override {
    for (const char* name :
         {"LOCAL_WORLD_SIZE", "MASTER_PORT", "SHARDKEEP_HOST", "TORCHELASTIC_RUN_ID"}) {
      unsetenv(name);
    }
  }

  // Each of two ranks connects, saves its half and ends. Rank 0 may well end first.
  std::vector<absl::Status> SaveOnTwoRanks(const ClientOptions& shared, const std::string& path) {
    const std::vector<State> states = Halves(7);
    const auto run = [&](int rank) {
      ClientOptions options = shared;
      options.rank = rank;
      options.world_size = 2;
      absl::StatusOr<Client> client = ConnectWithoutAddress(options, search_);
      return client.ok() ? client->Save(path, states[rank]).status() : client.status();
    };
    std::future<absl::Status> second = std::async(std::launch::async, run, 1);
    const absl::Status first = run(0);
    return {first, second.get()};
  }

  std::unique_ptr<PrivateCoordinator> StartOne() {
    const auto log = [this](PrivateCoordinator::Severity, const std::string& message) {
      const std::lock_guard lock(mu_);
      log_.push_back(message);
    };
    const std::string program = Must(FindCoordinatorProgram(search_.program_folders));
    return Must(PrivateCoordinator::Start({.program = program, .log = log}, Interruption()));
  }

  std::vector<std::string> Log() {
    const std::lock_guard lock(mu_);
    return log_;
  }

  // Puts a shell script in the place of shardkeepd.
  void UseScript(const std::string& text) {
    WriteFile(folder_ / "shardkeepd", text);
    std::filesystem::permissions(folder_ / "shardkeepd", std::filesystem::perms::owner_all);
    search_.program_folders = {folder_.path()};
  }

  static bool HasEnded(pid_t pid) { return kill(pid, 0) != 0; }

  const OwnedDescriptor closed_socket_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  int closed_port_ = 0;
  CoordinatorSearch search_;
  TempFolder folder_;
  const State state_ = [] {
    State state;
    state["step"] = 3;
    return state;
  }();
  std::mutex mu_;
  std::vector<std::string> log_;
};

TEST_F(PrivateCoordinatorTest, ALoneProcessHasOneForAsLongAsItsClientLives) {
  {
    Client client = Must(ConnectWithoutAddress({}, search_));
    Must(client.Save(folder_ / "step-3", state_));
    State target;
    target["step"] = 0;
    EXPECT_TRUE(Must(client.LoadLatest(folder_.path(), target)).has_value());
    EXPECT_EQ(target["step"].as<int64_t>(), 3);
    const Address address = Must(ParseAddress(Rank::Of(client).options().address));
    EXPECT_EQ(address.host, kLoopbackHost);
    EXPECT_THAT(Must(Client::Connect({address.ToString()})).Save(folder_ / "other", state_),
                Fails(Code::kUnauthenticated));
  }
  // The coordinator removes its contact file from the run as it ends.
  EXPECT_THAT(NamesIn(folder_.path()), ElementsAre("step-3"));
}

TEST_F(PrivateCoordinatorTest, RanksOnOneHostShareOne) {
  setenv("LOCAL_WORLD_SIZE", "2", 1);
  EXPECT_THAT(SaveOnTwoRanks({.launch = RandomId()}, folder_ / "named"), Each(Ok()));
  EXPECT_THAT(StoredW(folder_ / "named"), ElementsAre(7, 7, 7, 7));

  EXPECT_THAT(SaveOnTwoRanks({}, folder_ / "torchrun"),
              Each(Fails(Code::kInvalidArgument, "SHARDKEEP_LAUNCH")));
  setenv("TORCHELASTIC_RUN_ID", RandomId().c_str(), 1);
  setenv("MASTER_PORT", absl::StrCat(closed_port_).c_str(), 1);
  EXPECT_THAT(SaveOnTwoRanks({}, folder_ / "torchrun"), Each(Ok()));
  EXPECT_THAT(StoredW(folder_ / "torchrun"), ElementsAre(7, 7, 7, 7));
}

TEST_F(PrivateCoordinatorTest, ACoordinatorAtTheDefaultAddressIsStillUsed) {
  Cluster cluster;
  search_ = {cluster.address(), {}};
  Client client = Must(ConnectWithoutAddress({}, search_));
  EXPECT_THAT(client.Save(cluster.Path("alone"), state_), Ok());
  EXPECT_THAT(SaveOnTwoRanks({.launch = RandomId()}, cluster.Path("anywhere")), Each(Ok()));
  setenv("LOCAL_WORLD_SIZE", "2", 1);
  EXPECT_THAT(SaveOnTwoRanks({.launch = RandomId()}, cluster.Path("local")), Each(Ok()));
}

TEST_F(PrivateCoordinatorTest, ACoordinatorThatIsStillStartingIsPreferred) {
  Cluster cluster;
  cluster.Stop();
  search_.default_address = cluster.address();
  search_.grace = absl::Minutes(1);
  // The first poll of this function follows a probe that has failed, or is a part of it.
  std::once_flag restarted;
  ClientOptions options;
  options.io.interrupted = [&] {
    std::call_once(restarted, [&] { cluster.Restart(); });
    return false;
  };
  Client client = Must(ConnectWithoutAddress(options, search_));
  EXPECT_EQ(Rank::Of(client).options().address, cluster.address());
}

TEST_F(PrivateCoordinatorTest, NoneStartsForCredentialsOrForRanksThatMayBeElsewhere) {
  const absl::Duration brief = absl::Milliseconds(100);
  EXPECT_THAT(ConnectWithoutAddress({.connect_timeout = brief, .token = "secret"}, search_),
              Fails(Code::kUnavailable, "no coordinator answered at " + search_.default_address));
  setenv("LOCAL_WORLD_SIZE", "1", 1);
  EXPECT_THAT(SaveOnTwoRanks({.launch = RandomId(), .connect_timeout = brief}, folder_ / "a"),
              Each(Fails(Code::kUnavailable, "LOCAL_WORLD_SIZE", "SHARDKEEP_ADDRESS")));
}

TEST_F(PrivateCoordinatorTest, EveryRankLearnsWhyNoneStarted) {
  setenv("LOCAL_WORLD_SIZE", "2", 1);
  const auto save = [&] { return SaveOnTwoRanks({.launch = RandomId()}, folder_ / "a"); };
  search_.program_folders = {folder_.path()};
  EXPECT_THAT(SaveOnTwoRanks({.launch = RandomId(), .connect_timeout = absl::Milliseconds(100)},
                             folder_ / "a"),
              Each(Fails(Code::kUnavailable, "none answered at " + search_.default_address,
                         "shardkeepd was not found in " + folder_.path())));
  UseScript("#!/bin/sh\nexit 1\n");
  EXPECT_THAT(save(), Each(Fails(Code::kUnavailable, "could not start on 127.0.0.1")));
  UseScript("#!/no/such/shell\n");
  EXPECT_THAT(save(), Each(Fails(Code::kUnavailable, "cannot run " + folder_ / "shardkeepd")));
}

TEST_F(PrivateCoordinatorTest, AStartThatHangsTimesOutOrIsInterrupted) {
  UseScript("#!/bin/sh\nexec sleep 100\n");
  EXPECT_THAT(ConnectWithoutAddress({.connect_timeout = absl::Milliseconds(100)}, search_),
              Fails(Code::kUnavailable, "did not start within 100ms"));
  ClientOptions options;
  options.io.interrupted = [] { return true; };
  EXPECT_THAT(ConnectWithoutAddress(options, search_), Fails(Code::kCancelled));
}

TEST_F(PrivateCoordinatorTest, ARankNamesRank0IfThatNeverComes) {
  setenv("LOCAL_WORLD_SIZE", "2", 1);
  const ClientOptions options{
      .rank = 1, .world_size = 2, .launch = RandomId(), .timeout = absl::Milliseconds(100)};
  EXPECT_THAT(ConnectWithoutAddress(options, search_),
              Fails(Code::kDeadlineExceeded, "rank 0 has not called"));
}

TEST_F(PrivateCoordinatorTest, ARendezvousAnswersEachRankOnceAndHasOneRank0) {
  const std::string key = RandomId();
  const absl::Duration brief = absl::Milliseconds(100), ample = absl::Minutes(1);
  Interruption never;
  const auto first = Must(RendezvousServer::Start(key, "first", 3, ample, never));
  EXPECT_THAT(RendezvousServer::Start(key, "rival", 3, brief, never),
              Fails(Code::kUnavailable, "same launch"));
  EXPECT_EQ(Must(JoinRendezvous(key, 1, ample, never)).message, "first");
  EXPECT_THAT(JoinRendezvous(key, 1, brief, never), Fails(Code::kDeadlineExceeded));
  EXPECT_EQ(Must(JoinRendezvous(key, 2, ample, never)).message, "first");
  const auto second = Must(RendezvousServer::Start(key, "second", 3, ample, never));
  EXPECT_EQ(Must(JoinRendezvous(key, 1, ample, never)).message, "second");
}

TEST_F(PrivateCoordinatorTest, OneThatDiesIsReplacedAtTheSameEndpoint) {
  const auto coordinator = StartOne();
  Client client = Must(ConnectToPrivate({}, coordinator->endpoint()));
  const pid_t first = coordinator->pid();
  ASSERT_EQ(kill(first, SIGKILL), 0);
  ASSERT_TRUE(Eventually([&] { return coordinator->pid() != first; }));
  EXPECT_THAT(client.Save(folder_ / "step-3", state_), Ok());
  coordinator->Stop();
  EXPECT_TRUE(HasEnded(coordinator->pid()));
  EXPECT_THAT(Log(), ElementsAre(HasSubstr("ended with status -9; restarting it")));
}

TEST_F(PrivateCoordinatorTest, OneThatIsFrozenIsKilled) {
  const auto coordinator = StartOne();
  ASSERT_EQ(kill(coordinator->pid(), SIGSTOP), 0);
  coordinator->Stop(absl::Milliseconds(100));
  EXPECT_TRUE(Eventually([&] { return HasEnded(coordinator->pid()); }));
  EXPECT_THAT(Log(), ElementsAre(HasSubstr("does not stop; killing it")));
}

TEST_F(PrivateCoordinatorTest, ItKeepsNoDescriptorOfTheJobOpen) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const OwnedDescriptor read_end(ends[0]);
  const auto coordinator = StartOne();
  close(ends[1]);
  EXPECT_TRUE(read_end.Await(POLLIN, absl::ZeroDuration()));
}

TEST_F(PrivateCoordinatorTest, ARankThatCannotReachItIsToldWhatToSet) {
  EXPECT_THAT(ConnectToPrivate({}, {{kLoopbackHost}, closed_port_, "token"}),
              Fails(Code::kUnavailable, search_.default_address + " (Connection refused)",
                    "SHARDKEEP_HOST"));
}

TEST_F(PrivateCoordinatorTest, ItListensBeyondLoopbackOnlyIfRanksMayBeElsewhere) {
  EXPECT_EQ(ChooseHosts("localhost", 2).listen, kLoopbackHost);
  setenv("LOCAL_WORLD_SIZE", "2", 1);
  EXPECT_EQ(ChooseHosts("", 2).listen, kLoopbackHost);
  setenv("SHARDKEEP_HOST", " [::1]\r", 1);
  EXPECT_EQ(ChooseHosts("", 4).listen, "::1");
  EXPECT_THAT(ChooseHosts("", 4).advertised, ElementsAre("::1"));
}

}  // namespace
}  // namespace shardkeep
