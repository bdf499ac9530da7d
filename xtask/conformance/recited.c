// What xtask/examples/recited.rs does, through the C library.

#include <kvern.h>
#include <stdio.h>

static bool print(const kvern_event *event, void *unused) {
    switch (event->kind) {
    case KVERN_EVENT_TEXT: return printf("t%s%c", event->text, 0);
    case KVERN_EVENT_REASONING: return printf("r%s%c", event->text, 0);
    case KVERN_EVENT_TOOL_CALL: return printf("c%s%c", event->text, 0);
    case KVERN_EVENT_TOOL_ARGUMENTS: return printf("a%s%c", event->text, 0);
    default: return true;
    }
}

int main(int argc, char **argv) {
    kvern_model_options loading;
    kvern_model_options_init(&loading, sizeof loading);
    loading.chat_template = argv[2];

    kvern_tool tool = {sizeof tool, "write", "Writes.", argv[4], false};
    kvern_generate_options options;
    kvern_generate_options_init(&options, sizeof options);
    options.temperature = 0;
    options.thinking = 1;
    options.tools = &tool;
    options.tools_len = argc > 4;

    kvern_model *model;
    kvern_turn turn = {.size = sizeof turn, .role = KVERN_ROLE_USER, .content = argv[3]};
    kvern_prompt prompt = {.size = sizeof prompt, .turns = &turn, .turns_len = 1};
    return kvern_model_load(argv[1], &loading, &model) || kvern_model_submit(model, &prompt, &options, print, NULL, NULL);
}
