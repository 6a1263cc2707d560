#include "worker/data/column_roles.h"

namespace congru {

ColumnRoles training_columns(ModelKind kind) {
  const ColumnRole text{
      "text",
      {"text", "texts"},
      {"sentence", "content", "body", "message", "review", "reviewtext", "comment", "commenttext", "question",
       "tweet", "document", "utterance", "query", "description", "title", "headline"}};
  if (kind == ModelKind::kLanguage) return {text};
  if (kind == ModelKind::kClassifier) {
    return {text,
            {.key = "label",
             .usual_names = {"label", "labels"},
             .other_names = {"class", "category", "target", "sentiment", "intent", "topic", "tag",
                             "labelname", "classname", "y"},
             .recurs = true}};
  }
  if (kind == ModelKind::kTranslator) {
    return {{.key = "source",
             .usual_names = {"source", "src", "sourcetext"},
             .other_names = {"input", "prompt", "question", "title"},
             .usual_number = 1},
            {.key = "target",
             .usual_names = {"target", "tgt", "trg", "targettext"},
             .other_names = {"output", "translation", "response", "answer", "comment"},
             .usual_number = 2}};
  }
  return {
      {.key = "session",
       .usual_names = {"sessionid", "session", "sessionkey", "usersession", "sid", "visitid", "visit"},
       .other_names = {"userid", "user", "uid", "visitorid", "customerid", "customer", "basketid", "orderid"},
       .recurs = true},
      {.key = "item",
       .usual_names = {"itemid", "item", "itemkey", "iid"},
       .other_names = {"productid", "product", "sku", "asin", "aid", "articleid", "movieid", "trackid",
                       "songid", "videoid", "page", "pageid", "url"},
       .recurs = true},
      {.key = "time",
       .usual_names = {"timestamp", "datetime", "eventtime", "eventtimestamp", "unixtime", "createdat"},
       .other_names = {"time", "ts", "timeframe"},
       .required = false},
      {.key = "date", .usual_names = {"date"}, .other_names = {"eventdate"}, .required = false}};
}

ColumnRoles input_columns(ModelKind kind) {
  ColumnRoles roles = training_columns(kind);
  if (kind != ModelKind::kRecommender) roles.resize(1);
  return roles;
}

}  // namespace congru
