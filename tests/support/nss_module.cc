// An NSS module, like those of Slurm and LDAP, that knows one host: "only-in-nss" is 127.0.0.1.
#include <netdb.h>
#include <netinet/in.h>
#include <nss.h>

#include <cerrno>
#include <new>
#include <string_view>

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" nss_status _nss_shardkeep_gethostbyname4_r(const char* name, gaih_addrtuple** addresses,
                                                      char* buffer, size_t /*size*/, int* error,
                                                      int* host_error, int32_t* /*ttl*/) {
  if (std::string_view(name) != "only-in-nss") {
    *error = ENOENT;
    *host_error = HOST_NOT_FOUND;
    return NSS_STATUS_NOTFOUND;
  }
  if (*addresses == nullptr) *addresses = new (buffer) gaih_addrtuple;
  **addresses = {nullptr, const_cast<char*>(name), AF_INET, {htonl(INADDR_LOOPBACK)}, 0};
  return NSS_STATUS_SUCCESS;
}
