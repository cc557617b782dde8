// Helpers with which tests make, damage and inspect files without using the code under test.
#ifndef SHARDKEEP_TESTS_SUPPORT_FILES_H_
#define SHARDKEEP_TESTS_SUPPORT_FILES_H_

#include <cstdint>
#include <string>
#include <vector>

namespace shardkeep {

// A temporary folder that is removed, with everything in it, on destruction.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  ~TempFolder();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

// Returns the path of a file or folder under tests/fixtures/.
std::string FixturePath(const std::string& name);

std::string ReadFile(const std::string& path);
void WriteFile(const std::string& path, const std::string& bytes);
void FlipBits(const std::string& path, uint64_t offset, uint8_t mask);

// Returns the names in a folder, sorted.
std::vector<std::string> NamesIn(const std::string& folder);

// Returns the paths of all safetensors files under a folder, sorted.
std::vector<std::string> ShardFilesUnder(const std::string& folder);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SUPPORT_FILES_H_
