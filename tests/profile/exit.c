// What a C program may do around NODALLOC_REPORT. scripts/test-reports runs each case, preloaded.
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

static void *volatile block;
static volatile size_t too_much = SIZE_MAX / 4;

static void nothing(void) {}

// This runs before any constructor. glibc has room for 32 handlers, and then calls calloc.
static void register_handlers(int count, char **words, char **variables) {
    (void)variables;
    if (count > 1 && strcmp(words[1], "atexit") == 0)
        for (int i = 0; i < 40; i++) atexit(nothing);
}
__attribute__((used, section(".preinit_array")))
static void (*const early)(int, char **, char **) = register_handlers;

static void leave(int signal) {
    (void)signal;
    exit(0);
}

static void exit_after(long microseconds) {
    signal(SIGALRM, leave);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = microseconds}, NULL);
}

static void *fail_while_cancelled(void *survived) {
    pthread_cancel(pthread_self());
    block = malloc(too_much);
    *(int *)survived = block == NULL;
    pthread_testcancel();
    return NULL;
}

int main(int count, char **words) {
    if (count != 3) return 2;
    if (strcmp(words[1], "atexit") == 0) return 0;
    if (strcmp(words[1], "cancel") == 0) {
        pthread_t thread;
        int survived = 0;
        void *result;
        pthread_create(&thread, NULL, fail_while_cancelled, &survived);
        pthread_join(thread, &result);
        return !(survived && result == PTHREAD_CANCELED);
    }
    static void *volatile held[512];
    block = malloc(8 << 20);
    exit_after(atol(words[2]));
    if (strcmp(words[1], "exit-in-report") == 0) block = malloc(too_much);
    for (unsigned i = 0;; i++) {
        free(held[i % 512]);
        held[i % 512] = malloc((size_t)24 << (i * 7 % 17));
    }
}
