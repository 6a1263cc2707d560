#include "base/console.h"
#include "base/error.h"
#include "base/temporary_folder.h"
#include "launch/commands/commands.h"
#include "runtime/prediction/shared_model.h"
#include "runtime/preparation.h"

namespace congru {
namespace {

// What the answers add up to, for the warnings at the end.
class Doubts {
 public:
  void add(const Request& request, const Answer& answer) {
    tokens_ += answer.tokens;
    unknown_ += answer.unknown_tokens;
    popular_ += answer.popular ? 1 : 0;
    if (answer.cut && cut_++ == 0) first_cut_ = request.line;
  }

  void report(const std::string& source, const DataForm& form, Remarks& remarks) const {
    if (unknown_ > 0 && 100 * unknown_ >= kWorryingUnknownPercent * tokens_) {
      remarks.warnings.push_back(
          fmt::format("the model knows only {} of the input's {}; the rest are unknown to it",
                      with_separators(tokens_ - unknown_), counted(tokens_, form.input_noun())));
    }
    if (popular_ > 0) {
      remarks.warnings.push_back(
          fmt::format("{} had no item that the model knows, and got the most popular items",
                      counted(popular_, "session")));
    }
    if (cut_ > 0 && form.is(ExampleForm::kPair)) {
      remarks.warnings.push_back(
          fmt::format("{}:{}: the translation was cut at the limit on its length{}; raise --length", source,
                      first_cut_, cut_ > 1 ? fmt::format(", one of {}", with_separators(cut_)) : ""));
    }
  }

 private:
  Index tokens_ = 0;
  Index unknown_ = 0;
  Index popular_ = 0;
  Index cut_ = 0;
  Index first_cut_ = 0;
};

// Answers requests in batches, and prints each batch at once.
class BatchPrinter {
 public:
  BatchPrinter(SharedModel& model, RequestSource& source, LineOptions options)
      : model_(model), source_(source), options_(std::move(options)), out_(source.header()) {
    options_.source = source.name();
  }

  // Whatever is wrong with one input, all before it are answered.
  void print_all() {
    for (std::optional<Request> request; (request = next_or_flush());) {
      if (!can_join(*request)) flush();
      bytes_ += request->text.size() + request->echo.size();
      batch_.push_back(std::move(*request));
      if (is_full() || !source_.has_more_at_hand()) flush();
    }
    flush();
  }
  const Doubts& doubts() const { return doubts_; }

 private:
  std::optional<Request> next_or_flush() {
    try {
      return source_.next();
    } catch (const UsageError&) {
      flush();
      throw;
    }
  }

  bool is_full() const {
    constexpr std::size_t kMostRequests = 1024;
    constexpr std::size_t kMostBytes = 1 << 22;
    return batch_.size() == kMostRequests || bytes_ >= kMostBytes;
  }

  // A language model's draws depend on a line's number, and the model numbers a batch's lines without gaps.
  bool can_join(const Request& request) const {
    return batch_.empty() || request.line == batch_.back().line + 1 ||
           !model_.job().data.form.is(ExampleForm::kRunningText);
  }

  void flush() {
    try {
      print(batch_);
    } catch (const UsageError&) {
      // One by one, the request that is refused has its own line's number.
      for (const Request& request : batch_) print({&request, 1});
      throw;
    }
    batch_.clear();
    bytes_ = 0;
  }

  void print(std::span<const Request> requests) {
    std::vector<std::string> texts;
    for (const Request& request : requests) texts.push_back(request.text);
    options_.first_line = requests.empty() ? 0 : requests.front().line;
    const std::vector<Answer> answers = model_.answer(texts, options_);
    for (std::size_t at = 0; at < requests.size(); ++at) {
      source_.write(requests[at], answers[at], out_);
      doubts_.add(requests[at], answers[at]);
    }
    if (!out_.ends_with('\n')) return;
    out_.pop_back();
    print_result(std::exchange(out_, ""));
  }

  SharedModel& model_;
  RequestSource& source_;
  LineOptions options_;
  std::string out_;  // Not printed yet.
  std::vector<Request> batch_;
  std::size_t bytes_ = 0;
  Doubts doubts_;
};

}  // namespace

int predict_command(const Path& run, InputOptions input, const Settings& overrides,
                    const LineOptions& options) {
  input.file = input_file(input.file, "predict");
  Console console;
  SharedModel model(run, overrides, [&](const std::string& line) { console.say(line); });
  model.answer({}, options);  // Refuses wrong options before any input.
  const bool ranks = std::ranges::count(kind_of(model.job())->options(), "top") > 0;
  input.labels = ranks ? std::min(options.top.value_or(1), model.lexicon().classes().size()) : 0;
  const TemporaryFolder scratch;
  const std::unique_ptr<RequestSource> source =
      open_requests(model.job(), model.lexicon(), overrides, input, scratch.path());
  BatchPrinter printer(model, *source, options);
  printer.print_all();
  Remarks remarks;
  source->report(remarks);
  printer.doubts().report(source->name(), model.job().data.form, remarks);
  pass_on(remarks, console);
  return 0;
}

}  // namespace congru
