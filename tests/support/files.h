// Files for tests to make, damage and look at, without the code under test.
#ifndef SHARDKEEP_TESTS_SUPPORT_FILES_H_
#define SHARDKEEP_TESTS_SUPPORT_FILES_H_

#include <cstdint>
#include <string>
#include <vector>

namespace shardkeep {

// Removed, with all in it, on destruction.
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

// Of a file or folder under tests/fixtures/.
std::string FixturePath(const std::string& name);

std::string ReadFile(const std::string& path);
void WriteFile(const std::string& path, const std::string& bytes);
void FlipBits(const std::string& path, uint64_t offset, uint8_t mask);

// The sorted names in a folder.
std::vector<std::string> NamesIn(const std::string& folder);

// The sorted paths of all safetensors files under a folder.
std::vector<std::string> ShardFilesUnder(const std::string& folder);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SUPPORT_FILES_H_
