#include "actors/remote/tls_alerts.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>

namespace regroup::remote {
namespace {

thread_local alert_listener* listening = nullptr;

void on_tls_event(const SSL* /*session*/, int where, int value) {
  if (listening != nullptr && (where & SSL_CB_ALERT) != 0 && value >> 8 == SSL3_AL_FATAL)
    listening->note(value & 0xff, (where & SSL_CB_READ) != 0);
}

void on_new_session(void* session, void* /*data*/, CRYPTO_EX_DATA* /*all*/, int /*index*/,
                    long /*number*/, void* /*argument*/) {
  if (listening == nullptr)
    return;
  SSL_set_info_callback(static_cast<SSL*>(session), on_tls_event);
  listening->note(static_cast<SSL*>(session));
}

} // namespace

alert_listener::alert_listener() {
  [[maybe_unused]] static const int registered =
      SSL_get_ex_new_index(0, nullptr, on_new_session, nullptr, nullptr);
  ERR_clear_error();
  listening = this;
}

alert_listener::~alert_listener() {
  listening = nullptr;
}

void alert_listener::note(int alert, bool from_peer) {
  alert_ = alert;
  from_peer_ = from_peer;
}

std::optional<alert_listener::verdict> alert_listener::heard() const {
  constexpr std::array about_certificates{
      SSL_AD_BAD_CERTIFICATE, SSL_AD_CERTIFICATE_EXPIRED, SSL_AD_CERTIFICATE_UNKNOWN,
      SSL_AD_DECRYPT_ERROR,   SSL_AD_UNKNOWN_CA,          SSL_AD_UNSUPPORTED_CERTIFICATE};
  // That is OpenSSL's answer to a connection which ends without a word.
  if (!alert_ || alert_ == SSL_AD_DECODE_ERROR)
    return std::nullopt;
  if (alert_ == SSL_AD_CERTIFICATE_REQUIRED)
    return verdict{"it has shown no certificate", true};
  const std::string text = SSL_alert_desc_string_long(*alert_);
  if (std::ranges::count(about_certificates, *alert_) == 0)
    return verdict{"TLS has failed: " + text};
  return verdict{from_peer_ ? "it has turned down this side's certificate: " + text
                            : "its certificate is not from ca.pem's authority, or not for its role "
                              "or date: " +
                                  text,
                 true};
}

} // namespace regroup::remote
