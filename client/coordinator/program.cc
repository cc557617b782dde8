#include "client/coordinator/program.h"

#include <dlfcn.h>
#include <spawn.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/environment.h"
#include "common/base/text.h"

namespace shardkeep {
namespace {

// Returns the bin/ beside the library's folder, which is PREFIX/lib or PREFIX/lib/ARCHITECTURE.
std::filesystem::path InstalledBinFolder() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&InstalledBinFolder), &library) == 0) return {};
  std::filesystem::path folder = std::filesystem::path(library.dli_fname).parent_path();
  if (folder.parent_path().filename() == "lib") folder = folder.parent_path();
  return folder.parent_path() / "bin";
}

std::vector<char*> InheritedVariables() {
  std::vector<char*> variables;
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable) {
    if (!absl::StartsWith(*variable, "SHARDKEEP_") ||
        absl::StartsWith(*variable, "SHARDKEEP_JOB_MEMORY=")) {
      variables.push_back(*variable);
    }
  }
  variables.push_back(nullptr);
  return variables;
}

// The child would otherwise keep the job's sockets and devices open.
void CloseOtherDescriptors(posix_spawn_file_actions_t& actions) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; entry != end;
       entry.increment(error)) {
    int fd = 0;
    if (absl::SimpleAtoi(entry->path().filename().string(), &fd) && fd > STDERR_FILENO) {
      posix_spawn_file_actions_addclose(&actions, fd);
    }
  }
}

}  // namespace

std::vector<std::string> CoordinatorProgramFolders() {
  std::error_code error;
  std::vector<std::string> folders = absl::StrSplit(EnvironmentVariable("PATH"), ':');
  folders.insert(folders.begin(),
                 {InstalledBinFolder().string(),
                  std::filesystem::read_symlink("/proc/self/exe", error).parent_path().string()});
  // A relative folder would run whatever program lies in the job's working directory.
  std::erase_if(folders, [](const std::string& folder) { return !absl::StartsWith(folder, "/"); });
  return folders;
}

absl::StatusOr<std::string> FindCoordinatorProgram(const std::vector<std::string>& folders) {
  for (const std::string& folder : folders) {
    std::string path = folder + "/shardkeepd";
    std::error_code error;
    if (std::filesystem::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return absl::NotFoundError(absl::StrCat(
      "shardkeepd was not found in ", Printable(absl::StrJoin(folders, ", ")),
      ". Add its folder to PATH, or set SHARDKEEP_ADDRESS to a coordinator that is running"));
}

absl::StatusOr<pid_t> SpawnCoordinatorProgram(std::vector<std::string> command, int input_fd,
                                              int output_fd) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const std::vector<char*> variables = InheritedVariables();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input_fd, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
  CloseOtherDescriptors(actions);

  // Python ignores these two signals, and a child would inherit that.
  sigset_t restored;
  sigemptyset(&restored);
  sigaddset(&restored, SIGPIPE);
  sigaddset(&restored, SIGXFSZ);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &restored);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);

  pid_t child = 0;
  const int error =
      posix_spawn(&child, arguments[0], &actions, &attributes, arguments.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run " + Printable(command[0]));
  return child;
}

}  // namespace shardkeep
