#include "common/base/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <fstream>
#include <memory>

#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep {
namespace {

constexpr size_t kMaxPemBytes = 4 << 20;

absl::StatusOr<std::string> ReadPemText(const std::string& path) {
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, "cannot open " + Printable(path));
  std::string text(kMaxPemBytes, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  if (file.eof()) return text;
  return Invalid(Printable(path), " is not a file of up to ", FormatBytes(kMaxPemBytes));
}

// Parses the first object in `text` that `read` recognises. Returns null if there is no such
// object.
template <typename Object>
auto ParsePem(const std::string& text, Object* (*read)(BIO*, Object**, pem_password_cb*, void*),
              void (*release)(Object*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  // By default OpenSSL would ask for a password on the terminal.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  std::unique_ptr<Object, void (*)(Object*)> parsed(
      read(input.get(), nullptr, no_password, nullptr), release);
  ERR_clear_error();
  return parsed;
}

}  // namespace

absl::StatusOr<std::string> ReadAuthorities(const std::string& file) {
  SK_ASSIGN_OR_RETURN(std::string text, ReadPemText(file));
  if (ParsePem(text, PEM_read_bio_X509, X509_free)) return text;
  return Invalid(Printable(file), " is not a PEM certificate");
}

absl::StatusOr<TlsIdentity> ReadIdentity(const std::string& cert_file,
                                         const std::string& key_file) {
  TlsIdentity identity;
  SK_ASSIGN_OR_RETURN(identity.chain, ReadAuthorities(cert_file));
  SK_ASSIGN_OR_RETURN(identity.key, ReadPemText(key_file));
  const auto certificate = ParsePem(identity.chain, PEM_read_bio_X509, X509_free);
  const auto key = ParsePem(identity.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (key && X509_check_private_key(certificate.get(), key.get()) == 1) return identity;
  ERR_clear_error();
  return Invalid(Printable(key_file), " is not the certificate's key, as unencrypted PEM");
}

}  // namespace shardkeep
