#pragma once

#include <functional>
#include <memory>
#include <string>

#include "launch/serve/options.h"

namespace congru {

struct HttpRequest {
  std::string_view method;
  std::string_view target;
  std::string_view body;
};

struct HttpResponse {
  enum Status {
    kOk = 200,
    kBadRequest = 400,
    kNotFound = 404,
    kWrongMethod = 405,
    kTooLarge = 413,
    kFailed = 500,
    kBusy = 503
  };

  Status status = kOk;
  std::string body;
  const char* content_type = "application/json";
};

// HTTP/1.1, on the thread that calls `run`.
class HttpServer {
 public:
  // Call it once, from any thread, while the server lives.
  using Respond = std::function<void(HttpResponse)>;

  class Handler {
   public:
    virtual ~Handler() = default;

    // It must not wait, and the request is valid only until it returns.
    virtual void handle(const HttpRequest& request, Respond respond) = 0;
    // For what never becomes a request.
    virtual HttpResponse refusal(HttpResponse::Status status, const std::string& cause) = 0;
  };

  // It listens from here on. An address that it cannot take is a UsageError.
  explicit HttpServer(const ServeOptions& options);
  ~HttpServer();

  // Such as http://127.0.0.1:8501.
  std::string address() const;
  // Once `should_stop` says so, it takes no more connections, answers the requests that have begun, and
  // returns.
  void run(Handler& handler, const std::function<bool()>& should_stop);

 private:
  class Listener;
  class Connection;

  std::unique_ptr<Listener> listener_;
};

}  // namespace congru
