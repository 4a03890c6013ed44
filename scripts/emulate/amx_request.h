/* Stands in for Linux's answer to a request for AMX's tiles. */
#ifndef AUTOCAST_AMX_REQUEST_H
#define AUTOCAST_AMX_REQUEST_H

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* From now on, such a request of this process or its children meets the seccomp action. Returns 0 on success. */
static inline int answer_amx_requests(unsigned action) {
    enum { REQUEST_PERMISSION = 0x1023 };
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_arch_prctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, REQUEST_PERMISSION, 0, 1),
        BPF_STMT(BPF_RET, action),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

#endif
