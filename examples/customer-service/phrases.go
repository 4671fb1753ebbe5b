package main

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/belay-go/belay/llm"
)

// phrase is a format in English and in Chinese.
type phrase struct{ english, chinese string }

// What the handoff node says.
var (
	passedOn       = phrase{"I have passed this to a colleague, who will be in touch. Your ticket is %s.", "已为您转交人工客服，工单号是 %s。"}
	couldNotFinish = phrase{
		"I'm sorry, I could not see this through, so a colleague will check it and be in touch. Your ticket is %s.",
		"抱歉，这件事我没能办完，已转交人工客服核实。工单号是 %s。",
	}
)

// What the stand-in says.
var (
	abilities = phrase{
		`I can track or refund an order, email a receipt, search our help and do sums. Try "where is order A1002?" or "refund order 7".`,
		"我可以查订单、退款、发送收据、搜索帮助和做计算。试试“订单 A1002 到哪了”或“给订单 7 退款”。",
	}
	welcome         = phrase{"You're welcome.", "不客气。"}
	whichOrder      = phrase{"Which order is that? Please give me one order number.", "请问是哪个订单？请告诉我一个订单号。"}
	whichKeyword    = phrase{"What would you like me to search for?", "请问您想搜索什么？"}
	orderStatus     = phrase{"Order %s (%s, %v) is %s. Its tracking number is %s.", "订单 %s（%s，%v）%s，运单号是 %s。"}
	refundSoFar     = phrase{"%v of it has been refunded.", "已退款 %v。"}
	refunded        = phrase{"I have refunded %v for order %s.", "已退款 %v（订单 %s）。"}
	settled         = phrase{"The bank has settled it.", "银行已入账。"}
	notSettled      = phrase{"The bank has not confirmed it yet.", "银行尚未确认。"}
	alreadyRefunded = phrase{"Order %s has already been refunded (%v).", "订单 %s 已经退过款了（%v）。"}
	notApproved     = phrase{"I'm sorry, a supervisor did not approve that refund.", "抱歉，主管没有批准这笔退款。"}
	emailed         = phrase{"I have emailed the receipt to the address on order %s.", "收据已发送到订单 %s 的邮箱。"}
	ticketOpened    = phrase{"I'm sorry to hear that. I have opened ticket %s, and a colleague will follow up.", "很抱歉。已为您创建工单 %s，同事会尽快跟进。"}
	sumIs           = phrase{"%s = %s", "%s = %s"}
	noArticle       = phrase{"I found nothing about that in our help.", "帮助中心里没有找到相关内容。"}
	cannot          = phrase{"I can't do that: %s.", "无法完成：%s。"}
	outage          = phrase{"I'm sorry, that service is not answering at the moment. Please try again later.", "抱歉，该服务暂时没有响应，请稍后再试。"}
)

// glossary puts the shop's and the calculator's words into Chinese.
var glossary = map[string]string{
	"espresso machine": "咖啡机", "desk lamp": "台灯", "pair of headphones": "耳机", "kettle": "水壶",
	"being packed": "打包中", "in transit": "运输中", "delivered": "已送达",
	"cannot divide by zero": "除数不能为零",
}

// in fills in the phrase, in the language in which the customer last wrote words.
func (p phrase) in(conversation []llm.Message, args ...any) string {
	for _, m := range slices.Backward(conversation) {
		if m.Role != llm.RoleUser {
			continue
		}
		if strings.ContainsFunc(m.Text(), func(r rune) bool { return unicode.Is(unicode.Han, r) }) {
			return fmt.Sprintf(p.chinese, args...)
		}
		if !bareOrder.MatchString(plain(m.Text())) {
			break
		}
	}
	return fmt.Sprintf(p.english, args...)
}
