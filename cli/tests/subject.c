/* Does what each line of its input says, and answers with a line. */
#define _GNU_SOURCE
#define NODALLOC_WEAK
#include <nodalloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *leak_a_session(size_t size) {
    nodalloc_scope *scope = nodalloc_scope_new("sessions\033[31m");
    nodalloc_entry *entry = nodalloc_scope_enter(scope);
    void *block = memset(malloc(size), 1, size);
    nodalloc_scope_leave(entry);
    nodalloc_scope_free(scope);
    return block;
}

static void *keep_leaking(void *unused) {
    for (int round = 0; round < 2000; round++, usleep(50000)) leak_a_session(128 << 10);
    return unused;
}

static void *outlive_main(void *unused) {
    for (char line[8]; fgets(line, sizeof line, stdin);) continue;
    /* Only the exit handlers flush this. */
    printf("last words");
    return unused;
}

static int run(const char *order) {
    pthread_t thread;
    if (!strcmp(order, "leak\n")) return leak_a_session(32 << 20) != NULL;
    if (!strcmp(order, "keep leaking\n")) return pthread_create(&thread, NULL, keep_leaking, NULL);
    if (!strcmp(order, "fill\n")) {
        for (size_t size = 1 << 20; size; size /= 2)
            while (malloc(size)) continue;
        return 0;
    }
    if (!strcmp(order, "fork\n")) {
        pid_t child = fork();
        while (child == 0) pause();
        return child;
    }
    if (!strcmp(order, "reuse descriptors\n")) {
        closefrom(3);
        int last = 0;
        for (int count = 0; count < 200; count++) last = dup(STDOUT_FILENO);
        return last;
    }
    if (!strcmp(order, "become guest\n")) return setuid(54321);
    if (!strcmp(order, "exec\n")) return execl("/proc/self/exe", "subject", NULL);
    if (!strcmp(order, "end main\n")) {
        pthread_create(&thread, NULL, outlive_main, NULL);
        puts("ending");
        fflush(stdout);
        pthread_exit(NULL);
    }
    return -1;
}

int main(void) {
    puts("ready");
    for (char order[64]; fflush(stdout), fgets(order, sizeof order, stdin);) printf("%d\n", run(order));
}
