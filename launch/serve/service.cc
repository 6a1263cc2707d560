#include "launch/serve/service.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/wording.h"
#include "launch/serve/requests.h"
#include "runtime/prediction/answer_json.h"

namespace congru {
namespace {

// A client's bytes need not be UTF-8.
std::string text_of_json(const nlohmann::ordered_json& value) {
  return value.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

HttpResponse error_response(HttpResponse::Status status, const std::string& cause) {
  return {status, text_of_json({{"error", cause}})};
}

std::string path_in(std::string_view target) {
  std::string path;
  for (target = target.substr(0, target.find('?')); !target.empty();) {
    unsigned char byte = target.front();
    const bool is_escaped = byte == '%' && target.size() > 2 &&
                            std::from_chars(&target[1], target.data() + 3, byte, 16).ptr == target.data() + 3;
    path += static_cast<char>(byte);
    target.remove_prefix(is_escaped ? 3 : 1);
  }
  return path;
}

}  // namespace

Service::Service(const FollowedModel& model, LineOptions defaults, ServeOptions options)
    : model_(model),
      defaults_(std::move(defaults)),
      options_(std::move(options)),
      batcher_(model, options_.most_waiting) {
  defaults_.source = "instances";
  counts_.by_status[HttpResponse::kOk] = 0;
}

void Service::handle(const HttpRequest& request, HttpServer::Respond respond) {
  const std::string path = path_in(request.target);
  const std::string own = "/v1/models/" + options_.name;
  if (path == own + ":predict") {
    return request.method == "POST" ? predict(request.body, std::move(respond))
                                    : respond(refusal(HttpResponse::kWrongMethod, path + " takes POST"));
  }
  if (path != own && path != "/v1/models" && path != "/metrics")
    return respond(
        error_response(HttpResponse::kNotFound,
                       fmt::format("there is no {}; there are {}:predict, {} and /metrics", path, own, own)));
  if (request.method != "GET" && request.method != "HEAD")
    return respond(error_response(HttpResponse::kWrongMethod, path + " takes GET"));
  respond(path == own ? health()
          : path == "/metrics"
              ? metrics()
              : HttpResponse{.body = text_of_json({{"models", nlohmann::json::array({options_.name})}})});
}

HttpResponse Service::refusal(HttpResponse::Status status, const std::string& cause) {
  const std::lock_guard lock(mutex_);
  ++counts_.by_status[status];
  return error_response(status, cause);
}

void Service::predict(std::string_view body, HttpServer::Respond respond) {
  const Stopwatch watch;
  Instances instances;
  try {
    instances = parse_instances(body, model_.current()->job().data.form, defaults_);
  } catch (const UsageError& error) {
    return respond(refusal(HttpResponse::kBadRequest, error.what()));
  }
  if (std::ssize(instances.lines) > options_.most_waiting)
    return respond(refusal(HttpResponse::kTooLarge,
                           fmt::format("the request has over {}; send fewer at once, or raise --queue",
                                       counted(options_.most_waiting, "instance"))));
  // Only the one call that responds may hold the connection.
  const auto shared = std::make_shared<HttpServer::Respond>(std::move(respond));
  const auto answered = [this, shared, watch, echoes = std::move(instances.echoes)](
                            std::span<const Answer> answers, Index step) {
    std::string text = R"({"predictions":[)";
    for (std::size_t at = 0; at < answers.size(); ++at)
      (text += at == 0 ? "" : ",") += answer_json("input", echoes[at], answers[at]);
    text += fmt::format("],\"step\":{}}}\n", step);
    count_answer(std::ssize(answers), watch.seconds());
    (*shared)({.body = std::move(text)});
  };
  const auto failed = [this, shared](const std::exception& error) {
    (*shared)(refusal(dynamic_cast<const UsageError*>(&error) != nullptr ? HttpResponse::kBadRequest
                                                                         : HttpResponse::kFailed,
                      error.what()));
  };
  if (!batcher_.add({std::move(instances.lines), std::move(instances.options), answered, failed}))
    (*shared)(
        refusal(HttpResponse::kBusy, "the server has more requests than it can answer; try again shortly"));
}

void Service::count_answer(Index instances, double seconds) {
  const std::lock_guard lock(mutex_);
  ++counts_.by_status[HttpResponse::kOk];
  counts_.instances += instances;
  counts_.seconds += seconds;
  for (std::size_t at = 0; at < kBucketSeconds.size(); ++at)
    counts_.answered_within[at] += seconds <= kBucketSeconds[at] ? 1 : 0;
}

HttpResponse Service::health() const {
  const std::shared_ptr<SharedModel> model = model_.current();
  const nlohmann::ordered_json version{{"version", std::to_string(model->step())},
                                       {"state", "AVAILABLE"},
                                       {"status", {{"error_code", "OK"}, {"error_message", ""}}}};
  return {.body = text_of_json({{"name", options_.name},
                                {"ready", true},
                                {"kind", model->job().model.kind},
                                {"step", model->step()},
                                {"model_version_status", nlohmann::ordered_json::array({version})}})};
}

HttpResponse Service::metrics() {
  const std::lock_guard lock(mutex_);
  std::string text;
  const auto begin = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += fmt::format("# HELP congru_{0} {2}\n# TYPE congru_{0} {1}\n", name, type, help);
  };
  const auto add = [&](std::string_view name, std::string_view help, Index value) {
    begin(name, name.ends_with("_total") ? "counter" : "gauge", help);
    text += fmt::format("congru_{} {}\n", name, value);
  };
  begin("requests_total", "counter", "Requests for predictions, by status.");
  for (const auto& [status, count] : counts_.by_status)
    text += fmt::format("congru_requests_total{{code=\"{}\"}} {}\n", status, count);
  begin("request_seconds", "histogram", "From a whole request to its answer.");
  for (std::size_t at = 0; at < kBucketSeconds.size(); ++at)
    text += fmt::format("congru_request_seconds_bucket{{le=\"{}\"}} {}\n", kBucketSeconds[at],
                        counts_.answered_within[at]);
  text += fmt::format(
      "congru_request_seconds_bucket{{le=\"+Inf\"}} {0}\ncongru_request_seconds_sum "
      "{1}\ncongru_request_seconds_count {0}\n",
      counts_.by_status[HttpResponse::kOk], counts_.seconds);
  add("instances_total", "Instances that were answered.", counts_.instances);
  add("batches_total", "Calls of the model.", batcher_.batches());
  add("waiting_instances", "Instances in the queue.", batcher_.waiting());
  add("model_step", "The step of the model that answers.", model_.current()->step());
  add("model_changes_total", "Newer models that were taken up.", model_.changes());
  add("model_failures_total", "Attempts to load a newer model that failed.", model_.failures());
  return {.body = std::move(text), .content_type = "text/plain; version=0.0.4"};
}

}  // namespace congru
