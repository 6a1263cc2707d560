#include "launch/serve/http_server.h"

#include <optional>
#include <set>
#include <utility>

// After <utility>, which Boost 1.74 forgets.
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/wording.h"

namespace congru {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Failure = boost::system::error_code;

constexpr std::size_t kMostConnections = 4096;
// For a client to send a request or to take an answer. It outlasts the 60 s after which many proxies close.
constexpr double kPatienceSeconds = 75;
constexpr double kLingerSeconds = 5;
// When it stops, a request may be on its way over a connection that seems idle.
constexpr double kGraceSeconds = 0.2;

std::string_view view_of(boost::beast::string_view text) { return {text.data(), text.size()}; }

}  // namespace

class HttpServer::Listener {
 public:
  explicit Listener(const ServeOptions& options);

  void run(const std::function<bool()>& should_stop);

  std::set<Connection*> connections;  // It outlives them.
  asio::io_context context{1};
  tcp::acceptor acceptor{context};
  Index most_bytes;
  Handler* handler = nullptr;
  std::optional<Stopwatch> stopping;

 private:
  void accept();

  bool is_accepting_ = false;
};

// It lives as long as something is under way on it.
class HttpServer::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Listener& listener, tcp::socket socket) : listener_(listener), socket_(std::move(socket)) {
    Failure ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    listener_.connections.insert(this);
  }
  Connection(const Connection&) = delete;
  ~Connection() { listener_.connections.erase(this); }

  void read_header() {
    begin(kReading);
    parser_.emplace().body_limit(listener_.most_bytes);
    http::async_read_header(socket_, buffer_, *parser_,
                            [self = shared_from_this()](Failure failure, std::size_t) {
                              failure ? self->refuse(failure) : self->read_body();
                            });
  }

  void close_if_late() {
    const bool is_idle = state_ == kReading && !parser_->got_some() && buffer_.size() == 0;
    double patience = state_ == kLingering || listener_.stopping ? kLingerSeconds : kPatienceSeconds;
    if (listener_.stopping && (is_idle || state_ == kLingering)) patience = kGraceSeconds;
    const double waited = is_idle && listener_.stopping ? listener_.stopping->seconds() : since_.seconds();
    Failure ignored;
    if (state_ != kAnswering && waited > patience) socket_.close(ignored);
  }

 private:
  enum State { kReading, kAnswering, kWriting, kLingering };

  void begin(State state) {
    state_ = state;
    since_ = {};
  }

  void read_body() {
    if (parser_->is_done()) return answer();
    if (Failure ignored; boost::beast::iequals(parser_->get()[http::field::expect], "100-continue"))
      asio::write(socket_, asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n")), ignored);
    // Most bodies have come already.
    Failure failure;
    if (buffer_.size() > 0 && !parser_->chunked()) buffer_.consume(parser_->put(buffer_.data(), failure));
    if (parser_->is_done()) return answer();
    http::async_read(socket_, buffer_, *parser_, [self = shared_from_this()](Failure later, std::size_t) {
      later ? self->refuse(later) : self->answer();
    });
  }

  void refuse(Failure failure) {
    if (failure == http::error::body_limit || failure == http::error::header_limit) {
      const std::string cause =
          failure == http::error::header_limit
              ? "the request's header has over 8 KiB"
              : fmt::format(
                    "the request has over {} bytes; send fewer instances at once, or raise --max-bytes",
                    with_separators(listener_.most_bytes));
      return write(listener_.handler->refusal(HttpResponse::kTooLarge, cause), false);
    }
    if (failure.category() == make_error_code(http::error::bad_method).category() &&
        failure != http::error::end_of_stream)
      write(listener_.handler->refusal(HttpResponse::kBadRequest,
                                       "the request is not HTTP: " + failure.message()),
            false);
  }

  void answer() {
    begin(kAnswering);
    const auto& request = parser_->get();
    listener_.handler->handle({view_of(request.method_string()), view_of(request.target()), request.body()},
                              [self = shared_from_this()](HttpResponse response) mutable {
                                asio::io_context& context = self->listener_.context;
                                // The connection must end on its own thread, so this one lets go of it.
                                asio::post(context,
                                           [own = std::move(self), sent = std::move(response)]() mutable {
                                             own->write(std::move(sent), own->parser_->get().keep_alive());
                                           });
                              });
  }

  void write(HttpResponse response, bool keeps_alive) {
    begin(kWriting);
    response_ = {static_cast<http::status>(response.status), parser_->get().version(),
                 std::move(response.body)};
    response_.set(http::field::content_type, response.content_type);
    if (response.status == HttpResponse::kBusy) response_.set(http::field::retry_after, "1");
    response_.keep_alive(keeps_alive && !listener_.stopping);
    response_.prepare_payload();
    if (parser_->get().method() == http::verb::head) response_.body().clear();
    http::async_write(socket_, response_, [self = shared_from_this()](Failure failure, std::size_t) {
      if (failure) return;
      if (self->response_.keep_alive()) return self->read_header();
      self->socket_.shutdown(tcp::socket::shutdown_send, failure);
      self->begin(kLingering);
      self->linger();
    });
  }

  // Closing while the client still sends would reset the connection, and could lose it the answer.
  void linger() {
    buffer_.clear();
    socket_.async_read_some(buffer_.prepare(1 << 14),
                            [self = shared_from_this()](Failure failure, std::size_t) {
                              if (!failure) self->linger();
                            });
  }

  Listener& listener_;
  tcp::socket socket_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  http::response<http::string_body> response_;
  State state_ = kReading;
  Stopwatch since_;
};

HttpServer::Listener::Listener(const ServeOptions& options) try : most_bytes(options.most_bytes) {
  const tcp::endpoint place =
      *tcp::resolver(context)
           .resolve(options.host, std::to_string(options.port), tcp::resolver::passive)
           .begin();
  acceptor = tcp::acceptor(context, place);
} catch (const boost::system::system_error& error) {
  throw UsageError("cannot listen on port {} of {}: {}; choose another --port or --host", options.port,
                   options.host, error.code().message());
}

// Past the limit, or without a free descriptor, clients wait in the system's queue.
void HttpServer::Listener::accept() {
  if (is_accepting_ || stopping || connections.size() >= kMostConnections) return;
  is_accepting_ = true;
  acceptor.async_accept([this](Failure failure, tcp::socket socket) {
    is_accepting_ = false;
    if (failure) return;
    std::make_shared<Connection>(*this, std::move(socket))->read_header();
    accept();
  });
}

void HttpServer::Listener::run(const std::function<bool()>& should_stop) {
  const auto busy = asio::make_work_guard(context);
  while (!stopping || !connections.empty()) {
    accept();
    context.run_for(std::chrono::milliseconds(50));
    if (!stopping && should_stop()) {
      stopping.emplace();
      // These clients have connected already.
      acceptor.non_blocking(true);
      for (Failure none; !none;) {
        if (tcp::socket socket = acceptor.accept(none); !none)
          std::make_shared<Connection>(*this, std::move(socket))->read_header();
      }
      acceptor.close();
    }
    for (Connection* connection : connections) connection->close_if_late();
  }
}

HttpServer::HttpServer(const ServeOptions& options) : listener_(std::make_unique<Listener>(options)) {}
HttpServer::~HttpServer() = default;

std::string HttpServer::address() const {
  const tcp::endpoint place = listener_->acceptor.local_endpoint();
  const std::string host = place.address().to_string();
  return fmt::format("http://{}:{}", place.address().is_v6() ? "[" + host + "]" : host, place.port());
}

void HttpServer::run(Handler& handler, const std::function<bool()>& should_stop) {
  listener_->handler = &handler;
  listener_->run(should_stop);
}

}  // namespace congru
