// The files of server/http/page/, which the build embeds in the program.
#ifndef SHARDKEEP_SERVER_HTTP_PAGE_FILES_H_
#define SHARDKEEP_SERVER_HTTP_PAGE_FILES_H_

#include <map>
#include <string>

namespace shardkeep {

// Returns the contents of each file, keyed by file name.
const std::map<std::string, std::string>& PageFiles();

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_HTTP_PAGE_FILES_H_
