#include "actors/remote/certificates.hpp"

#include "runtime/base/names.hpp"
#include "runtime/base/network.hpp"
#include "runtime/base/text.hpp"

#include <regroup/node.hpp>

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <fcntl.h>

#include <array>

namespace regroup::remote {
namespace {

template <auto Free>
struct freed_by {
  void operator()(auto* object) const { Free(object); }
};

using key_ptr = std::unique_ptr<EVP_PKEY, freed_by<EVP_PKEY_free>>;
using certificate_ptr = std::unique_ptr<X509, freed_by<X509_free>>;
using extension_list = std::vector<std::pair<int, std::string>>;

/// The subject of a node's certificate that has host names.
constexpr std::string_view named_node = "regroup node at its hosts";

void demand(bool succeeded) {
  if (!succeeded)
    throw std::runtime_error{"OpenSSL has failed: " + take_tls_error()};
}

struct identity {
  /// Without an issuer it signs itself.
  identity(const std::string& name, const identity* issuer, const extension_list& extensions) {
    constexpr long day = 24L * 60 * 60;
    auto* own = certificate.get();
    std::uint64_t serial = 0;
    demand(key && certificate &&
           RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial) == 1);
    const auto& signer = issuer != nullptr ? *issuer : *this;
    // It begins a day early, for machines whose clocks are behind.
    demand(X509_set_version(own, X509_VERSION_3) == 1 &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(own), serial) == 1 &&
           X509_gmtime_adj(X509_getm_notBefore(own), -day) != nullptr &&
           X509_gmtime_adj(X509_getm_notAfter(own), 365 * day) != nullptr &&
           X509_NAME_add_entry_by_NID(X509_get_subject_name(own), NID_commonName, MBSTRING_ASC,
                                      reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                      0) == 1 &&
           X509_set_issuer_name(own, X509_get_subject_name(signer.certificate.get())) == 1 &&
           X509_set_pubkey(own, key.get()) == 1);
    X509V3_CTX context{};
    X509V3_set_ctx(&context, signer.certificate.get(), own, nullptr, nullptr, 0);
    for (const auto& [kind, value] : extensions) {
      const std::unique_ptr<X509_EXTENSION, freed_by<X509_EXTENSION_free>> made{
          X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str())};
      demand(made && X509_add_ext(own, made.get(), -1) == 1);
    }
    demand(X509_sign(own, signer.key.get(), EVP_sha256()) != 0);
  }

  key_ptr key{EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")};
  certificate_ptr certificate{X509_new()};
};

/// Adds `path` to `written` as soon as there is a file to remove.
void write_pem(const std::string& path, const identity& whose, bool secret,
               std::vector<std::string>& written) {
  const auto file = runtime::unique_fd::open(path.c_str(), [&] {
    return ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, secret ? 0600 : 0644);
  });
  written.push_back(path);
  const std::unique_ptr<BIO, freed_by<BIO_free>> out{BIO_new_fd(file.get(), BIO_NOCLOSE)};
  if ((secret ? PEM_write_bio_PrivateKey(out.get(), whose.key.get(), nullptr, nullptr, 0, nullptr,
                                         nullptr)
              : PEM_write_bio_X509(out.get(), whose.certificate.get())) != 1)
    runtime::throw_errno(path.c_str());
}

/// Returns the hosts as the value of a subjectAltName.
std::string list_hosts(const std::vector<std::string>& hosts) {
  std::string list;
  for (const auto& host : hosts) {
    const bool numeric = runtime::is_ip_address(host);
    const auto parsed = runtime::parse_address(host.substr(host.starts_with("*.") ? 2 : 0) + ":0");
    if (!numeric && (!parsed || host.find('[') != std::string::npos))
      throw std::runtime_error{runtime::quote(host) + " is no host name or IP address"};
    list += fmt::format("{}{}:{}", list.empty() ? "" : ",", numeric ? "IP" : "DNS", host);
  }
  return list;
}

/// Each certificate serves one role, so that a node's key commands no other node.
void write_set(const std::filesystem::path& folder, const std::string& hosts,
               std::vector<std::string>& written) {
  std::filesystem::create_directories(folder);
  const identity authority{"regroup authority",
                           nullptr,
                           {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                            {NID_key_usage, "critical,keyCertSign"},
                            {NID_subject_key_identifier, "hash"}}};
  write_pem(credentials{folder, {}}.authority, authority, false, written);
  for (const auto& [role, use] : {std::pair{"world", "clientAuth"}, {"node", "serverAuth"}}) {
    extension_list extensions{{NID_basic_constraints, "critical,CA:FALSE"},
                              {NID_key_usage, "critical,digitalSignature"},
                              {NID_ext_key_usage, use},
                              {NID_authority_key_identifier, "keyid"}};
    const bool named = !hosts.empty() && role == std::string_view{"node"};
    if (named)
      extensions.emplace_back(NID_subject_alt_name, hosts);
    const identity one{named ? std::string{named_node} : fmt::format("regroup {}", role),
                       &authority, extensions};
    const credentials files{folder, role};
    write_pem(files.certificate, one, false, written);
    write_pem(files.key, one, true, written);
  }
}

} // namespace

credentials::credentials(const std::string& folder, const std::string& role) {
  // The service may change its working directory before it next connects.
  std::error_code ignored;
  const auto base = std::filesystem::absolute(folder, ignored);
  authority = base / "ca.pem";
  certificate = base / (role + ".pem");
  key = base / (role + ".key");
}

std::optional<std::string> credentials::check() const {
  runtime::occupy_standard_descriptors();
  const std::unique_ptr<SSL_CTX, freed_by<SSL_CTX_free>> owner{SSL_CTX_new(TLS_method())};
  auto* context = owner.get();
  const auto unusable = [](const std::string& file, const char* what) {
    return fmt::format("{} is not usable as {}: {}", runtime::one_line(file), what,
                       take_tls_error());
  };
  // OpenSSL would ask for a passphrase at the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  ERR_clear_error();
  if (SSL_CTX_load_verify_locations(context, authority.c_str(), nullptr) != 1)
    return unusable(authority, "the authority's certificate");
  if (SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1)
    return unusable(certificate, "a certificate");
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1)
    return unusable(key, "its certificate's key, in PEM and with no passphrase");
  if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0)
    return runtime::one_line(certificate) + " has expired";
  return std::nullopt;
}

bool expected_host::fits(const ssl_st* session) const {
  auto* shown = SSL_get0_peer_certificate(session);
  std::array<char, 64> subject{};
  X509_NAME_get_text_by_NID(X509_get_subject_name(shown), NID_commonName, subject.data(),
                            subject.size());
  if (X509_get_ext_by_NID(shown, NID_subject_alt_name, -1) < 0 ||
      (own_certificates_only && subject.data() != named_node))
    return true;
  return (runtime::is_ip_address(name)
              ? X509_check_ip_asc(shown, name.c_str(), 0)
              : X509_check_host(shown, name.data(), name.size(),
                                X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, nullptr)) == 1;
}

std::string take_tls_error() {
  const auto error = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error))
    return std::generic_category().message(ERR_GET_REASON(error));
  const char* reason = ERR_reason_error_string(error);
  return error != 0 && reason != nullptr ? reason : "no reason is given";
}

} // namespace regroup::remote

std::optional<regroup::failure> regroup::make_certificates(const std::filesystem::path& folder) {
  return make_certificates(folder, {});
}

std::optional<regroup::failure> regroup::make_certificates(const std::filesystem::path& folder,
                                                           const std::vector<std::string>& hosts) {
  std::vector<std::string> written;
  try {
    remote::write_set(folder, remote::list_hosts(hosts), written);
    return std::nullopt;
  } catch (const std::runtime_error& error) {
    for (std::error_code ignored; const auto& file : written)
      std::filesystem::remove(file, ignored);
    return failure{errc::invalid_argument, no_rank, runtime::one_line(error.what())};
  }
}
