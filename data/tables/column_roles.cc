#include "data/tables/column_roles.h"

namespace congru {

ColumnRole text_column() {
  return {.key = "text",
          .usual_names = {"text", "texts"},
          .other_names = {"sentence", "content", "body", "message", "review", "reviewtext", "comment",
                          "commenttext", "question", "tweet", "document", "utterance", "query", "description",
                          "title", "headline"},
          .joins = true};
}

}  // namespace congru
