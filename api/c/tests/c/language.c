// A language model and the log, used rightly and wrongly. It needs the tests' tiny.gguf.

#include "check.h"

#define ARGUMENT KVERN_ERROR_ARGUMENT

// Tokens of the tiny model.
enum { END = 2, X = 3 + 'x' };

static const kvern_message HELLO[] = {{KVERN_ROLE_SYSTEM, "a"}, {KVERN_ROLE_USER, "hi"}};

static kvern_model *model;
static char answer[1024], reasoning[1024];
static kvern_outcome outcome = {.size = sizeof outcome};

// Cancels once the answer has as many bytes as `limit` says, if it is given.
static bool collect(const char *text, size_t len, void *limit) {
    CHECK(text[len] == '\0');
    REFUSED(kvern_model_complete(model, "a", NULL, collect, NULL, NULL), KVERN_ERROR_BUSY, "using the model");
    strcat(answer, text);
    return !limit || strlen(answer) < *(size_t *)limit;
}

static kvern_status chat(const kvern_generate_options *options, size_t *limit) {
    answer[0] = '\0';
    return kvern_model_chat(model, HELLO, 2, options, collect, limit, &outcome);
}

static void count_warnings(kvern_log_level level, const char *text, void *count) {
    kvern_weights *weights;
    OK(kvern_weights_new(&weights));
    kvern_weights_free(weights);
    *(int *)count += level == KVERN_LOG_WARN && strstr(text, "trained on 1024 tokens");
}

static void load(size_t context) {
    kvern_model_options options;
    OK(kvern_model_options_init(&options, sizeof options));
    options.context = context;
    kvern_model_free(model);
    OK(kvern_model_load("tiny.gguf", &options, &model));
}

static void warnings_reach_only_the_callback(void) {
    int warnings = 0;
    kvern_log_set(count_warnings, &warnings);
    load(2048);
    kvern_log_set(NULL, NULL);
    load(2048);
    CHECK(warnings == 1);
}

static bool think(const char *text, size_t len, void *unused) {
    (void)unused;
    CHECK(len > 0 && text[len] == '\0');
    strcat(reasoning, text);
    return true;
}

static void reasoning_has_a_callback_and_a_budget(void) {
    kvern_model_options loading;
    OK(kvern_model_options_init(&loading, sizeof loading));
    loading.chat_template = "{{ messages[-1].content }}<think>";
    kvern_model_free(model);
    OK(kvern_model_load("tiny.gguf", &loading, &model));

    kvern_generate_options options;
    OK(kvern_generate_options_init(&options, sizeof options));
    options.logit_biases = &(kvern_logit_bias){X, 100};
    options.logit_biases_len = 1;
    options.max_tokens = 20;
    OK(chat(&options, NULL));
    CHECK(answer[0] == '\0');
    options.reasoning_callback = think;
    options.reasoning_budget = 3;
    OK(chat(&options, NULL));
    CHECK(strcmp(reasoning, "xxx") == 0 && answer[0] == 'x' && strspn(answer, "x") == strlen(answer));
}

static void text_and_tokens_convert(void) {
    uint32_t tokens[64];
    size_t len, vocabulary;
    char text[12];
    OK(kvern_model_tokenize(model, "x<|im_end|>", false, NULL, 0, &len));
    CHECK(len > 2);
    OK(kvern_model_tokenize(model, "x<|im_end|>", true, tokens, 64, &len));
    CHECK(len == 2 && tokens[0] == X && tokens[1] == END);
    REFUSED(kvern_model_detokenize(model, tokens, 2, text, 11, &len),
            KVERN_ERROR_CAPACITY, "has 12 elements");
    OK(kvern_model_detokenize(model, tokens, 2, text, 12, &len));
    CHECK(!strcmp(text, "x<|im_end|>"));

    OK(kvern_model_vocabulary(model, &vocabulary));
    tokens[0] = vocabulary;
    REFUSED(kvern_model_detokenize(model, tokens, 1, text, 12, &len), ARGUMENT, "outside the vocabulary");
    REFUSED(kvern_model_tokenize(model, NULL, false, tokens, 64, &len), ARGUMENT, "text is NULL");
}

static void answers_end_in_each_way(void) {
    size_t context, prompt, limit = 2;
    OK(kvern_model_context(model, &context));
    OK(kvern_model_tokenize_chat(model, HELLO, 2, NULL, NULL, 0, &prompt));
    kvern_generate_options options;
    OK(kvern_generate_options_init(&options, sizeof options));
    options.logit_biases = (kvern_logit_bias[]){{X, 100}, {END, 200}};
    options.logit_biases_len = 2;
    OK(chat(&options, NULL));
    CHECK(outcome.finish == KVERN_FINISH_END_TOKEN && outcome.prompt_tokens == prompt);
    CHECK(!outcome.cached_tokens);

    options.logit_biases_len = 1;
    OK(chat(&options, NULL));
    CHECK(outcome.finish == KVERN_FINISH_CONTEXT_FULL && strlen(answer) == context - prompt);
    OK(chat(&options, &limit));
    CHECK(outcome.finish == KVERN_FINISH_CANCELLED && !strcmp(answer, "xx") && outcome.cached_tokens);
    options.max_tokens = 3;
    OK(chat(&options, NULL));
    CHECK(outcome.finish == KVERN_FINISH_TOKEN_LIMIT && outcome.generated_tokens == 3);
    options.stops = (const char *[]){"xx"};
    options.stops_len = 1;
    OK(chat(&options, NULL));
    CHECK(outcome.finish == KVERN_FINISH_STOP_STRING && !answer[0]);
}

// A program from before `thinking` was a field has only the bytes before it.
static void shorter_structs_work(void) {
    size_t size = offsetof(kvern_generate_options, thinking);
    kvern_generate_options options;
    memset(&options, 0x7f, sizeof options);
    OK(kvern_generate_options_init(&options, size));
    CHECK(options.thinking == 0x7f7f7f7f);
    options.max_tokens = 8;
    options.seed = 1;

    kvern_outcome brief = {.size = offsetof(kvern_outcome, cached_tokens), .cached_tokens = 99};
    char first[sizeof answer];
    answer[0] = '\0';
    OK(kvern_model_complete(model, "x", &options, collect, NULL, &brief));
    CHECK(brief.prompt_tokens == 1 && brief.cached_tokens == 99 && answer[0]);
    strcpy(first, answer);
    answer[0] = '\0';
    OK(kvern_model_generate(model, (uint32_t[]){X}, 1, &options, collect, NULL, NULL));
    CHECK(!strcmp(first, answer));

    options.size = sizeof options + 8;
    REFUSED(chat(&options, NULL), ARGUMENT, "the header is newer");
    options.size = 0;
    REFUSED(chat(&options, NULL), ARGUMENT, "it was not set");
}

#define WRONG_OPTION(field, value, cause)                      \
    OK(kvern_generate_options_init(&options, sizeof options)); \
    options.field = value;                                     \
    REFUSED(chat(&options, NULL), ARGUMENT, #field cause)

static void wrong_requests_are_refused(void) {
    kvern_generate_options options;
    WRONG_OPTION(max_tokens, -2, " cannot be -2");
    WRONG_OPTION(top_k, -2, " cannot be -2");
    WRONG_OPTION(thinking, -2, " cannot be -2");
    WRONG_OPTION(top_p, 2, " is 2");
    WRONG_OPTION(min_p, 2, " is 2");
    WRONG_OPTION(temperature, -2, " is -2");
    WRONG_OPTION(repeat_penalty, 0, " is 0");
    options.stops_len = 1;
    REFUSED(chat(&options, NULL), ARGUMENT, "stops is NULL");

    kvern_message wrong[] = {{0, "a"}, {KVERN_ROLE_USER, NULL}};
    uint32_t too_many[65] = {0};
    REFUSED(kvern_model_chat(model, wrong, 1, NULL, collect, NULL, NULL), ARGUMENT, "0 is no kvern_role");
    REFUSED(kvern_model_chat(model, wrong + 1, 1, NULL, collect, NULL, NULL), ARGUMENT, "content is NULL");
    REFUSED(kvern_model_chat(model, NULL, 1, NULL, collect, NULL, NULL), ARGUMENT, "messages is NULL");
    REFUSED(kvern_model_chat(model, HELLO, 2, NULL, NULL, NULL, NULL), ARGUMENT, "callback is NULL");
    REFUSED(kvern_model_generate(model, too_many, 65, NULL, collect, NULL, NULL),
            KVERN_ERROR_CONTEXT_EXCEEDED, "65");
}

int main(void) {
    REFUSED(kvern_model_load(NULL, NULL, &model), ARGUMENT, "source is NULL");
    REFUSED(kvern_model_load("absent.gguf", NULL, &model), KVERN_ERROR_FILE, "absent.gguf");
    reasoning_has_a_callback_and_a_budget();
    warnings_reach_only_the_callback();
    load(64);
    text_and_tokens_convert();

    kvern_profile *profile;
    char table[2048];
    size_t len;
    OK(kvern_profile_new(&profile));
    OK(kvern_model_profile(model, profile));
    answers_end_in_each_way();
    OK(kvern_profile_table(profile, table, sizeof table, &len));
    CHECK(strstr(table, "attention"));
    kvern_profile_free(profile);

    shorter_structs_work();
    wrong_requests_are_refused();
    kvern_model_free(model);
}
