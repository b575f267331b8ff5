// Whom a node and a world turn away.

#include "actors/remote/caf_io_compat.hpp"
#include "runtime/base/network.hpp"
#include "runtime/pool/remote/records.hpp"
#include "tests/support/test_nodes.hpp"

#include <regroup/regroup.hpp>

#include <caf/openssl/remote_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <openssl/ssl.h>

#include <fcntl.h>
#include <sys/socket.h>

#include <csignal>
#include <list>

namespace regroup::test {
namespace {

/// A connection that is no world's.
class stranger {
public:
  explicit stranger(const std::string& address)
      : socket_{runtime::dial(runtime::parse_address(address).value(), 60s, runtime::doorbell{})} {
    const timeval limit{60, 0};
    ::fcntl(socket_.get(), F_SETFL, 0);
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  }

  /// `identity` is the path of a certificate and its key without their endings, or empty.
  void start_tls(const std::string& identity) {
    const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context{SSL_CTX_new(TLS_method()),
                                                                    SSL_CTX_free};
    if (!identity.empty()) {
      REQUIRE(SSL_CTX_use_certificate_chain_file(context.get(), (identity + ".pem").c_str()) == 1);
      REQUIRE(SSL_CTX_use_PrivateKey_file(context.get(), (identity + ".key").c_str(),
                                          SSL_FILETYPE_PEM) == 1);
    }
    tls_.reset(SSL_new(context.get()));
    SSL_set_fd(tls_.get(), socket_.get());
    SSL_connect(tls_.get());
  }

  void say(std::string_view bytes) const {
    if (tls_)
      SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size()));
    else
      ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  /// Waits for the node to hang up. Returns how many bytes it has said inside TLS.
  int hear_out() const {
    std::array<char, 4096> block{};
    int heard = 0;
    for (int got = 0; tls_ && (got = SSL_read(tls_.get(), block.data(), block.size())) > 0;)
      heard += got;
    ssize_t got = 0;
    while ((got = ::recv(socket_.get(), block.data(), block.size(), 0)) > 0) {
    }
    CHECK((got == 0 || errno == ECONNRESET));
    return heard;
  }

private:
  runtime::unique_fd socket_;
  std::unique_ptr<SSL, decltype(&SSL_free)> tls_{nullptr, SSL_free};
};

/// One who has a world's certificate and CAF's own connections, and does not keep the protocol.
class impostor {
public:
  explicit impostor(const test_nodes& nodes) : settings_{nodes.certs()} {
    const auto at = runtime::parse_address(nodes.address(0)).value();
    const auto published = caf::openssl::remote_actor(system_, at.host, at.port);
    REQUIRE(published);
    door = *published;
  }

  /// Returns why the node refuses, if it does.
  std::string open(const std::string& version) {
    std::string cause;
    compat::send_parts(self_.ptr(), door, caf::open_atom{}, version);
    self_->receive([&](caf::ok_atom, const caf::actor& given) { session = given; },
                   [&](caf::close_atom, const std::string& why) { cause = why; });
    return cause;
  }

  void await_end_of(const caf::actor& remote) { self_->wait_for(remote); }

private:
  struct tls_settings : caf::actor_system_config {
    explicit tls_settings(const std::string& certs) {
      load<caf::io::middleman>();
      load<caf::openssl::manager>();
      compat::use_credentials(*this, certs + "/ca.pem", certs + "/world.pem", certs + "/world.key");
      compat::set_option(*this, "middleman.app-identifiers", std::vector<std::string>{"regroup"});
    }
  };

  tls_settings settings_;
  caf::actor_system system_{settings_};
  caf::scoped_actor self_{system_};

public:
  caf::actor door;
  caf::actor session;
};

TEST_CASE("a node refuses bad peers, and its world notices nothing", "[nodes]") {
  test_nodes nodes{1};
  const test_nodes foreign{0};
  test_world world{nodes.settings(2)};
  const auto kept = world.fill(dtype::u32, 1000);
  const auto noise = [&](std::size_t bytes) {
    return std::string{runtime::text_of(random_data(dtype::u8, bytes, world.random()).bytes())};
  };
  const auto logs = [&](const char* text) {
    return eventually([&] { return nodes[0].log().find(text) != std::string::npos; });
  };

  for (const auto& identity :
       {std::string{}, foreign.certs() + "/world", nodes.certs() + "/node"}) {
    stranger peer{nodes.address(0)};
    peer.start_tls(identity);
    CHECK(peer.hear_out() == 0);
    world.check_unchanged(kept);
  }
  CHECK(logs("shown no certificate"));
  CHECK(logs("not from ca.pem's authority"));

  for (const bool with_tls : {false, true}) {
    stranger peer{nodes.address(0)};
    if (with_tls)
      peer.start_tls(nodes.certs() + "/world");
    peer.say("\xff" + noise(4096));
    peer.hear_out();
    world.check_unchanged(kept);
  }

  std::list<stranger> silent;
  while (silent.size() < 70)
    silent.emplace_back(nodes.address(0));
  silent.front().hear_out();

  CHECK(mentions(impostor{nodes}.open("regroup 0.0.0 (link 1)"), "install one release"));
  for (const auto& batch :
       {"\x02" + noise(1000), std::string(1, '\1'), std::string(3 * mib, '\0')}) {
    impostor peer{nodes};
    compat::post_parts(peer.door, 1, 2.0);
    REQUIRE(peer.open(remote::protocol_version()).empty());
    compat::post_parts(peer.session, caf::put_atom{}, batch);
    peer.await_end_of(peer.session);
  }
  CHECK(logs("cut short"));
  CHECK(logs("and the limit is 2097152"));

  world.check_unchanged(kept);
  CHECK(world.events(event_kind::fault).empty());
  test_world{nodes.settings(1)}.check_working();
}

TEST_CASE("a world that cannot have its nodes says why", "[nodes]") {
  namespace fs = std::filesystem;
  test_nodes nodes{1};
  const test_nodes foreign{0};
  auto settings = nodes.settings(1);
  const auto cause = [&] {
    const auto why = test_world{settings}.refusal(await_ready{});
    CHECK(why.code == errc::start_failed);
    return why.cause;
  };
  const auto take = [&](const std::string& from, const std::string& as) {
    fs::copy(nodes.certs() + '/' + from, foreign.certs() + '/' + as,
             fs::copy_options::overwrite_existing);
  };
  settings.certs = foreign.certs();
  CHECK(mentions(cause(), "its certificate is not from"));
  take("ca.pem", "ca.pem");
  CHECK(mentions(cause(), "turned down this side's certificate"));
  take("world.key", "world.key");
  CHECK(mentions(cause(), "world.key is not usable"));
  fs::remove(foreign.certs() + "/ca.pem");
  CHECK(mentions(cause(), "No such file"));

  settings.certs = nodes.certs();
  settings.start_limit = 300ms;
  nodes[0].signal(SIGSTOP);
  CHECK(mentions(cause(), nodes.address(0) + " was not reached within start_limit"));
}

} // namespace
} // namespace regroup::test
