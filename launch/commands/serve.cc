#include "base/console.h"
#include "launch/commands/commands.h"
#include "launch/serve/service.h"

namespace congru {

int serve_command(const Path& run, const Settings& overrides, const LineOptions& defaults,
                  ServeOptions options, Signals& signals) {
  if (is_url(run)) throw UsageError("serve takes a run folder of this host; copy or mount it");
  if (options.name.empty()) options.name = full_folder_name(run).filename();
  // Requests share the cores better than the threads of one do.
  Settings settings;
  settings.add_override("cluster.threads=1", "congru serve");
  for (const Setting& setting : overrides.all()) settings.add(setting);
  Console console;
  std::mutex mutex;
  const auto say = [&](const std::string& line) {
    const std::lock_guard lock(mutex);
    console.say(line);
  };
  const FollowedModel model(run, settings, defaults, say);
  HttpServer server(options);
  Service service(model, defaults, options);
  signals.defer();
  say(fmt::format("serving step {} at {}/v1/models/{}:predict", model.current()->step(), server.address(),
                  options.name));
  server.run(service, [&] { return signals.received() != 0; });
  return 0;
}

}  // namespace congru
