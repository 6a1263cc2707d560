#pragma once

#include <array>
#include <map>

#include "launch/serve/batcher.h"
#include "launch/serve/http_server.h"

namespace congru {

// One model behind the REST form of TensorFlow Serving and KServe, with figures for Prometheus.
class Service final : public HttpServer::Handler {
 public:
  // The model must outlive it.
  Service(const FollowedModel& model, LineOptions defaults, ServeOptions options);

  void handle(const HttpRequest& request, HttpServer::Respond respond) override;
  HttpResponse refusal(HttpResponse::Status status, const std::string& cause) override;

 private:
  static constexpr std::array kBucketSeconds{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                             0.1,    0.25,  0.5,    1.0,   2.5,  10.0};

  // Of the requests for predictions.
  struct Counts {
    std::map<int, Index> by_status;
    Index instances = 0;
    std::array<Index, kBucketSeconds.size()> answered_within{};
    double seconds = 0;
  };

  void predict(std::string_view body, HttpServer::Respond respond);
  void count_answer(Index instances, double seconds);
  HttpResponse health() const;
  HttpResponse metrics();

  const FollowedModel& model_;
  LineOptions defaults_;
  ServeOptions options_;
  std::mutex mutex_;  // Guards the next.
  Counts counts_;
  Batcher batcher_;
};

}  // namespace congru
