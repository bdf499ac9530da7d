// Tools, grammars, logprobs, threads and embeddings, used rightly and wrongly. It needs the tests' tiny.gguf.

#include <math.h>
#include <pthread.h>

#include "check.h"

#define ARGUMENT KVERN_ERROR_ARGUMENT

// A token of the tiny model.
enum { X = 3 + 'x' };

// What one answer's events add up to.
typedef struct {
    char text[256], id[64], name[64], arguments[256];
    size_t tokens, logprobs, prompt_logprobs, cancel_after;
    kvern_outcome outcome;
} heard;

static kvern_model *model;

static bool hear(const kvern_event *event, void *user_data) {
    heard *all = user_data;
    CHECK(event->text[event->len] == '\0');
    if (event->kind == KVERN_EVENT_TEXT) strcat(all->text, event->text);
    if (event->kind == KVERN_EVENT_TOOL_ARGUMENTS) strcat(all->arguments, event->text);
    if (event->kind == KVERN_EVENT_TOOL_CALL) {
        strcpy(all->id, event->tool_call_id);
        strcpy(all->name, event->text);
    }
    if (event->kind == KVERN_EVENT_LOGPROBS) {
        CHECK(event->token == X && event->top_len == 2 && event->logprob <= event->top[0].logprob);
        all->logprobs++;
    }
    all->prompt_logprobs += event->kind == KVERN_EVENT_PROMPT_LOGPROBS;
    all->tokens += event->kind == KVERN_EVENT_TOKEN;
    return !all->cancel_after || all->tokens < all->cancel_after;
}

static kvern_status submit(kvern_prompt prompt, const kvern_generate_options *options, heard *all) {
    prompt.size = sizeof prompt;
    *all = (heard){.cancel_after = all->cancel_after, .outcome.size = sizeof all->outcome};
    return kvern_model_submit(model, &prompt, options, hear, all, &all->outcome);
}

static kvern_generate_options defaults(void) {
    kvern_generate_options options;
    OK(kvern_generate_options_init(&options, sizeof options));
    return options;
}

static void a_call_and_its_result_go_back_in(void) {
    const char *schema = "{\"properties\": {\"on\": {\"const\": true}}, \"required\": [\"on\"]}";
    kvern_tool tools[] = {{sizeof *tools, "bell", NULL, NULL, 0}, {sizeof *tools, "lamp", "Lights it.", schema, 1}};
    kvern_generate_options options = defaults();
    options.tools = tools;
    options.tools_len = 2;
    options.tool_choice = KVERN_TOOL_CHOICE_REQUIRED;
    options.tool_name = "lamp";
    kvern_turn turns[3] = {{.size = sizeof *turns, .role = KVERN_ROLE_USER, .content = "Dark."}};
    heard call = {0}, next = {0};
    OK(submit((kvern_prompt){.turns = turns, .turns_len = 1}, &options, &call));
    CHECK(call.id[0] && !strcmp(call.name, "lamp") && strstr(call.arguments, "true") && !call.text[0]);

    kvern_tool_call made = {sizeof made, call.id, call.name, call.arguments};
    turns[1] = (kvern_turn){.size = sizeof *turns, .role = KVERN_ROLE_ASSISTANT, .tool_calls = &made, .tool_calls_len = 1};
    turns[2] = (kvern_turn){.size = sizeof *turns, .role = KVERN_ROLE_TOOL, .content = "Lit.", .tool_call_id = call.id};
    options.max_tokens = 1;
    OK(submit((kvern_prompt){.turns = turns, .turns_len = 3}, &options, &next));
    CHECK(next.outcome.cached_tokens && next.outcome.prompt_tokens > call.outcome.prompt_tokens + 50);

    turns[2].size -= sizeof(size_t);
    REFUSED(submit((kvern_prompt){.turns = turns, .turns_len = 3}, &options, &next), ARGUMENT, "differ in size");
    options.tool_choice = KVERN_TOOL_CHOICE_AUTO;
    REFUSED(submit((kvern_prompt){.turns = turns, .turns_len = 1}, &options, &next), ARGUMENT, "tool_name needs");
}

// A program from when a turn ended at its content has shorter elements.
static void arrays_of_shorter_structs_work(void) {
    struct { size_t size; kvern_role role; const char *content; } old[] = {
        {sizeof *old, KVERN_ROLE_SYSTEM, "a"}, {sizeof *old, KVERN_ROLE_USER, "b"}};
    kvern_message messages[] = {{KVERN_ROLE_SYSTEM, "a"}, {KVERN_ROLE_USER, "b"}};
    size_t len;
    OK(kvern_model_tokenize_chat(model, messages, 2, NULL, NULL, 0, &len));
    heard all = {.cancel_after = 1};
    OK(submit((kvern_prompt){.turns = (const kvern_turn *)old, .turns_len = 2}, NULL, &all));
    CHECK(all.outcome.prompt_tokens == len && all.outcome.finish == KVERN_FINISH_CANCELLED);
}

static void each_grammar_holds(void) {
    const char *grammars[] = {"{\"const\": 12}", "root ::= \"12\"", "1[2]"};
    heard all = {0};
    kvern_generate_options options = defaults();
    for (options.grammar_kind = 0; options.grammar_kind < 3; options.grammar_kind++) {
        options.grammar = grammars[options.grammar_kind];
        OK(submit((kvern_prompt){.text = "a"}, &options, &all));
        CHECK(!strcmp(all.text, "12"));
    }
    REFUSED(submit((kvern_prompt){.text = "a"}, &options, &all), ARGUMENT, "3 is no kvern_grammar_kind");
}

static bool ignore(const char *text, size_t len, void *unused) { return text || len || unused; }

static void logprobs_are_events(void) {
    kvern_generate_options options = defaults();
    options.logit_biases = &(kvern_logit_bias){X, 100};
    options.logit_biases_len = 1;
    options.max_tokens = 3;
    options.logprobs = 2;
    options.prompt_logprobs = 1;
    heard all = {0};
    OK(submit((kvern_prompt){.tokens = (uint32_t[]){X, X}, .tokens_len = 2}, &options, &all));
    CHECK(all.tokens == 3 && all.logprobs == 3 && all.prompt_logprobs == 1);
    REFUSED(kvern_model_complete(model, "a", &options, ignore, NULL, NULL), ARGUMENT, "only kvern_model_submit");
    REFUSED(submit((kvern_prompt){0}, NULL, &all), ARGUMENT, "exactly one");
    REFUSED(submit((kvern_prompt){.text = "a", .suffix = "b"}, NULL, &all), ARGUMENT, "");
}

#define WRONG_OPTION(field, value, cause) \
    options = defaults();                 \
    options.field = value;                \
    REFUSED(submit((kvern_prompt){.text = "a"}, &options, &all), ARGUMENT, cause)

static void each_sampler_reaches_its_check(void) {
    kvern_generate_options options;
    heard all = {0};
    WRONG_OPTION(typical_p, 2, "typical");
    WRONG_OPTION(xtc_probability, 2, "xtc_probability");
    WRONG_OPTION(xtc_threshold, 2, "xtc_threshold");
    WRONG_OPTION(dry_multiplier, NAN, "dry_multiplier");
    WRONG_OPTION(dry_allowed_length, -2, "dry_allowed_length");
    WRONG_OPTION(repeat_last_n, -2, "repeat_last_n");
    WRONG_OPTION(logprobs, 101, "top logprobs");
}

static void *answer(void *all) {
    kvern_generate_options options = defaults();
    options.seed = 1;
    options.max_tokens = 20;
    options.ignore_eos = 1;
    OK(submit((kvern_prompt){.text = "the"}, &options, all));
    return NULL;
}

static void threads_share_the_model(void) {
    static heard alone, together[6];
    pthread_t threads[6];
    answer(&alone);
    for (int i = 0; i < 6; i++) CHECK(!pthread_create(&threads[i], NULL, answer, &together[i]));
    for (int i = 0; i < 6; i++) {
        CHECK(!pthread_join(threads[i], NULL));
        CHECK(together[i].tokens == 20 && !strcmp(together[i].text, alone.text));
    }
}

static void texts_are_embedded(void) {
    kvern_model_options loading;
    OK(kvern_model_options_init(&loading, sizeof loading));
    loading.pooling = KVERN_POOLING_MEAN;
    kvern_embedder *embedder;
    OK(kvern_embedder_load("tiny.gguf", &loading, &embedder));
    size_t dimensions;
    OK(kvern_embedder_dimensions(embedder, &dimensions));
    CHECK(dimensions == 256);

    const char *texts[] = {"rye", "barley"};
    float both[512], second[256], shortened[2];
    OK(kvern_embedder_embed(embedder, texts, 2, NULL, both, 512));
    OK(kvern_embedder_embed(embedder, texts + 1, 1, NULL, second, 256));
    CHECK(!memcmp(both + 256, second, sizeof second) && memcmp(both, second, sizeof second));
    kvern_embed_options options = {.size = sizeof options, .dimensions = 1};
    OK(kvern_embedder_embed(embedder, texts, 2, &options, shortened, 2));
    CHECK(shortened[0] * shortened[0] == 1);
    options.prompt_name = "query";
    REFUSED(kvern_embedder_embed(embedder, texts, 2, &options, shortened, 2), ARGUMENT, "no prompt named");
    REFUSED(kvern_embedder_embed(embedder, texts, 2, NULL, second, 256), KVERN_ERROR_CAPACITY, "512 elements");
    REFUSED(kvern_embedder_rerank(embedder, "rye", texts, 2, shortened), ARGUMENT, "no reranker");
    kvern_embedder_free(embedder);
}

int main(void) {
    kvern_model_options loading;
    OK(kvern_model_options_init(&loading, sizeof loading));
    loading.context = 2048;
    OK(kvern_model_load("tiny.gguf", &loading, &model));
    a_call_and_its_result_go_back_in();
    arrays_of_shorter_structs_work();
    each_grammar_holds();
    logprobs_are_events();
    each_sampler_reaches_its_check();
    threads_share_the_model();

    static char huge[2 << 20];
    size_t len;
    memset(huge, 'x', sizeof huge - 1);
    REFUSED(kvern_model_tokenize(model, huge, false, NULL, 0, &len), KVERN_ERROR_CONTEXT_EXCEEDED, "bytes");
    kvern_model_free(model);
    texts_are_embedded();
}
