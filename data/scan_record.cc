#include "data/scan_record.h"

#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "base/version.h"
#include "job/keys.h"

namespace congru {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Corpus::Part, size, evaluation_slices, evaluation_tokens, longest, windows)

namespace {

Path record_file(const Path& token_folder) { return token_folder / "scan.json"; }
Path vector_places_file(const Path& token_folder) { return token_folder / "vector-places"; }

std::string checksum_of(const Lexicon& lexicon) { return Checksum().add(lexicon.to_json()).digest(); }

std::vector<Index> numbers_in(const Path& file) {
  const MappedArray<Index> mapped(file);
  return {mapped.values().begin(), mapped.values().end()};
}

}  // namespace

std::string stamp_of_files(const Job& job) {
  Checksum stamp;
  stamp.add(version());
  for (const std::string& file : job.input_files()) {
    struct stat own {};
    ::stat((file == job.model.from ? RunFiles(file).vocabulary() : Path(file)).c_str(), &own);
    stamp.add(fmt::format("{} {} {}.{} {}.{}\n", own.st_ino, own.st_size, own.st_mtim.tv_sec,
                          own.st_mtim.tv_nsec, own.st_ctim.tv_sec, own.st_ctim.tv_nsec));
  }
  DataSpec data = job.data;
  for (const Key& key : data_keys(data, Files::kMayBeGone)) stamp.add(key.spell());
  return stamp.digest();
}

void record_scan(const Corpus& corpus, const std::string& stamp, const Path& token_folder) {
  ArrayWriter<Index> places(vector_places_file(token_folder));
  places.append(corpus.vector_places);
  places.finish();
  std::map<std::string, std::string> checksums;
  for (const auto& entry : std::filesystem::directory_iterator(token_folder))
    checksums[entry.path().filename()] = Checksum().add(File::open(entry)).digest();
  const nlohmann::json record{{"stamp", stamp},
                              {"files", checksums},
                              {"lexicon", checksum_of(corpus.lexicon)},
                              {"parts", corpus.parts},
                              {"fingerprint", corpus.fingerprint}};
  write_atomically(record_file(token_folder), record.dump());
}

std::optional<Corpus> recorded_scan(const Job& job, const std::string& stamp, const RunFiles& folder) try {
  const auto record = nlohmann::json::parse(read_file(record_file(folder.tokens())));
  if (record.at("stamp") != stamp) return std::nullopt;
  for (const auto& [name, checksum] : record.at("files").items()) {
    if (checksum != Checksum().add(File::open(folder.tokens() / name)).digest()) return std::nullopt;
  }
  Corpus corpus{.lexicon = Lexicon::load(folder, job),
                .counts = numbers_in(counts_file(folder.tokens())),
                .unit = std::string(job.data.form.unit),
                .parts = record.at("parts"),
                .vector_places = numbers_in(vector_places_file(folder.tokens())),
                .fingerprint = record.at("fingerprint")};
  if (record.at("lexicon") != checksum_of(corpus.lexicon)) return std::nullopt;
  return corpus;
} catch (const Error&) {
  return std::nullopt;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

}  // namespace congru
